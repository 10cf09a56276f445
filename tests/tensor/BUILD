load("//tools:rules.bzl", "kerf_library", "kerf_test")

kerf_library(
    name = "expectations",
    testonly = True,
    srcs = ["expectations.cc"],
    hdrs = ["expectations.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//tensor",
        "//third_party:gtest",
    ],
)

# It links no layers.
kerf_test(
    name = "tensor_test",
    srcs = glob(["*_test.cc"]),
    deps = [
        ":expectations",
        "//passes",
        "//tensor",
    ],
)
