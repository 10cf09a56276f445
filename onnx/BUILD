load("//tools:rules.bzl", "kerf_library")

kerf_library(
    name = "onnx",
    srcs = glob(
        [
            "*.cc",
            "*.h",
            "operators/*",
        ],
        exclude = ["onnx_model.h"],
    ),
    implementation_deps = [
        "//base:limits",
        "//formats:file",
        "//formats:onnx_file",
    ],
    public_hdrs = ["onnx_model.h"],
    visibility = [
        "//quantize:__pkg__",
        "//tests:__subpackages__",
        "//training:__pkg__",
    ],
    deps = ["//tensor"],
)

kerf_library(
    name = "writer",
    srcs = glob(
        ["writer/*"],
        exclude = ["writer/writer.h"],
    ),
    hdrs = ["writer/writer.h"],
    implementation_deps = [
        "//formats:onnx_file",
        "//passes",
    ],
    visibility = [
        "//export:__pkg__",
        "//quantize:__pkg__",
    ],
    deps = ["//tensor"],
)
