load("//tools:rules.bzl", "kerf_library")

package(default_visibility = [
    "//:__pkg__",
    "//cli:__pkg__",
    "//graph:__pkg__",
    "//layers:__pkg__",
    "//tests:__subpackages__",
    "//training:__pkg__",
])

kerf_library(
    name = "external",
    hdrs = ["external.h"],
    visibility = ["//runtime:__subpackages__"],
)

kerf_library(
    name = "openmp",
    srcs = ["openmp.cc"],
    hdrs = ["openmp.h"],
    copts = ["-fopenmp"],
    linkopts = ["-lgomp"],
    visibility = ["//runtime:__subpackages__"],
    deps = ["//codegen:abi"],
)

# What runs a compiled program. It has no path to the compiler.
kerf_library(
    name = "executable",
    srcs = [
        "executable.cc",
        "native.cc",
    ],
    hdrs = [
        "executable.h",
        "native.h",
        "storage.h",
    ],
    public_hdrs = ["options.h"],
    deps = [
        ":external",
        ":openmp",
        "//codegen:abi",
        "//ir",
        "//third_party:absl",
        "//third_party:fmt",
    ],
)

kerf_library(
    name = "runtime",
    srcs = [
        "compile.cc",
        "reference.cc",
        "reference.h",
    ],
    hdrs = ["compile.h"],
    deps = [
        ":executable",
        "//codegen",
        "//passes",
        "//runtime/onednn",
    ],
)
