load("//tools:rules.bzl", "kerf_library")

kerf_library(
    name = "export",
    srcs = [
        "batches.cc",
        "export.cc",
        "header.cc",
        "header.h",
        "library.cc",
        "prepare.cc",
        "prepare.h",
        "sizes.cc",
        "sizes.h",
        "state.cc",
        "streaming.cc",
        "streaming.h",
        "time_flow.cc",
        "time_flow.h",
        "weights.cc",
        "weights.h",
    ],
    hdrs = [
        "library.h",
        "state.h",
    ],
    implementation_deps = [
        "//base:config",
        "//base:limits",
        "//formats:file",
        "//formats:onnx_file",
        "//onnx:writer",
        "//runtime:compiler",
        "//runtime/standalone:embedded",
        "//third_party:xxhash",
    ],
    public_hdrs = ["export.h"],
    visibility = [
        "//tests:__subpackages__",
        "//training:__pkg__",
    ],
    deps = ["//tensor"],
)
