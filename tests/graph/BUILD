load("//tools:rules.bzl", "kerf_library", "kerf_test")

kerf_library(
    name = "expectations",
    testonly = True,
    srcs = ["expectations.cc"],
    hdrs = ["expectations.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//graph",
        "//tests/tensor:expectations",
    ],
)

kerf_test(
    name = "graph_test",
    srcs = [
        "layer_test.cc",
        "network_test.cc",
        "range_test.cc",
        "saving_test.cc",
        "tensor_test.cc",
        "transforms_test.cc",
        "types_test.cc",
    ],
    deps = [
        ":expectations",
        "//graph",
        "//layers",
    ],
)
