load("//tools:rules.bzl", "kerf_library")

kerf_library(
    name = "passes",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    implementation_deps = [
        "//base:cancellation",
        "//base:limits",
    ],
    visibility = [
        "//onnx:__pkg__",
        "//runtime:__pkg__",
        "//tensor:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//ir",
        "//third_party:absl",
        "//third_party:fmt",
    ],
)
