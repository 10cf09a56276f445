load("//tools:distribution.bzl", "kerf_distribution")
load("//tools:rules.bzl", "kerf_binary", "kerf_library")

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
        "//formats:array_file",
        "//formats:csv",
        "//formats:image",
        "//inspect",
        "//layers",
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
        "-Wl,--no-undefined",
        "-Wl,--gc-sections",
        "-Wl,--strip-all",
    ],
    linkshared = True,
    deps = [
        ":kerf",
        "//tools:exports.lds",
    ],
)

# Kerf for any other program: bazel-bin/dist, with include/kerf and lib/libkerf.so.
kerf_distribution(
    name = "dist",
    api = ":kerf",
    library = ":libkerf.so",
    visibility = ["//tests:__subpackages__"],
)
