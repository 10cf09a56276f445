load("//tools:rules.bzl", "kerf_library")

kerf_library(
    name = "layers",
    srcs = [
        "activation.cc",
        "attention.cc",
        "builtin.cc",
        "builtin.h",
        "convolution.cc",
        "core.cc",
        "dropout.cc",
        "initializers.cc",
        "merging.cc",
        "normalization.cc",
        "pooling.cc",
        "regularizers.cc",
        "reshaping.cc",
    ],
    public_hdrs = [
        "activation.h",
        "attention.h",
        "convolution.h",
        "core.h",
        "dropout.h",
        "initializers.h",
        "layers.h",
        "merging.h",
        "normalization.h",
        "pooling.h",
        "regularizers.h",
        "reshaping.h",
    ],
    visibility = [
        "//:__pkg__",
        "//cli:__pkg__",
        "//tests:__subpackages__",
        "//training:__pkg__",
    ],
    deps = [
        "//graph",
        "//third_party:fmt",
    ],
    # Each file registers its classes, which a program may know only from a model file.
    alwayslink = True,
)
