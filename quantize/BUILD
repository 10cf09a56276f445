load("//tools:rules.bzl", "kerf_library")

kerf_library(
    name = "quantize",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["quantize.h"],
    ),
    implementation_deps = [
        "//base:cancellation",
        "//onnx:writer",
    ],
    public_hdrs = ["quantize.h"],
    visibility = [
        "//:__pkg__",
        "//cli:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = ["//training"],
)
