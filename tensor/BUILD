load("//tools:rules.bzl", "kerf_library")

PUBLIC_HEADERS = [
    "all_reduce.h",
    "attention.h",
    "bits.h",
    "control_flow.h",
    "fourier.h",
    "front_end.h",
    "gradient.h",
    "indexing.h",
    "jit.h",
    "linalg.h",
    "name_scope.h",
    "nn.h",
    "ops.h",
    "packing.h",
    "predictor.h",
    "program.h",
    "random.h",
    "size.h",
    "stream.h",
    "tensor.h",
    "transforms.h",
    "variable.h",
]

kerf_library(
    name = "tensor",
    srcs = glob(["*.cc"]),
    hdrs = glob(
        ["*.h"],
        exclude = PUBLIC_HEADERS,
    ),
    implementation_deps = [
        "//base:cancellation",
        "//base:limits",
        "//passes",
    ],
    public_hdrs = PUBLIC_HEADERS,
    visibility = [
        "//:__pkg__",
        "//data:__pkg__",
        "//export:__pkg__",
        "//graph:__pkg__",
        "//onnx:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//base:config",
        "//base:text",
        "//ir",
        "//runtime",
        "//third_party:absl",
        "//third_party:fmt",
    ],
)
