load("//tools:rules.bzl", "kerf_library")

kerf_library(
    name = "export",
    srcs = [
        "batches.cc",
        "header.cc",
        "header.h",
        "library.cc",
        "prepare.cc",
        "prepare.h",
        "state.cc",
        "weights.cc",
        "weights.h",
    ],
    hdrs = [
        "library.h",
        "state.h",
    ],
    implementation_deps = [
        "//runtime:compiler",
        "//runtime/standalone:embedded",
    ],
    visibility = ["//training:__pkg__"],
    deps = ["//runtime:executable"],
)
