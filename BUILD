load("//tools:distribution.bzl", "kerf_distribution")
load("//tools:rules.bzl", "kerf_binary", "kerf_headers", "kerf_library")

exports_files(
    ["docs/layers.md"],
    visibility = ["//tests/layers:__pkg__"],
)

exports_files(["LICENSE"])

# Kerf for programs that Bazel builds, linked statically.
kerf_library(
    name = "kerf",
    public_hdrs = ["kerf.h"],
    visibility = ["//visibility:public"],
    deps = [
        "//base:cancellation",
        "//formats:array_file",
        "//formats:csv",
        "//formats:image",
        "//formats:wav",
        "//inspect",
        "//layers",
        "//quantize",
        "//training",
    ],
)

# This one runs only beside the toolchain. `:dist` has the copy to ship.
kerf_binary(
    name = "libkerf.so",
    linkopts = [
        # Nothing in the library calls most of its API, so the linker must be told to keep it.
        "-Wl,--undefined-glob=_ZN4kerf*",
        "-Wl,--undefined-glob=_ZNK4kerf*",
        "-Wl,--version-script=$(location //tools:exports.lds)",
        "-Wl,-soname,libkerf.so",
        "-Wl,--gc-sections",
    ],
    linkshared = True,
    visibility = ["//:__subpackages__"],
    deps = [
        ":kerf",
        "//cli:entry",
        "//tools:exports.lds",
    ],
)

kerf_headers(
    name = "headers",
    library = ":kerf",
)

# The same API from libkerf.so, for the front ends and for plugins.
kerf_library(
    name = "shared",
    srcs = [":libkerf.so"],
    visibility = ["//visibility:public"],
    deps = [
        ":headers",
        "//third_party:search_paths",
    ],
)

# Kerf for any other program: the folder that ./dev package puts in its archive.
kerf_distribution(
    name = "dist",
    visibility = ["//:__subpackages__"],
)
