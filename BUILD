load("//tools:distribution.bzl", "kerf_distribution")
load("//tools:rules.bzl", "kerf_library")

PUBLIC_LIBRARIES = [
    "//formats:array_file",
    "//formats:config",
    "//graph",
    "//ir:array",
    "//layers",
    "//training",
    "//training:losses_and_metrics",
    "//training:optimizers",
]

# Kerf for programs that Bazel builds, linked statically.
kerf_library(
    name = "kerf",
    public_hdrs = ["kerf.h"],
    visibility = ["//visibility:public"],
    deps = PUBLIC_LIBRARIES,
)

cc_shared_library(
    name = "unbundled",
    additional_linker_inputs = ["//tools:exports.map"],
    user_link_flags = [
        "-Wl,--version-script=$(location //tools:exports.map)",
        "-Wl,--no-undefined",
        "-Wl,--gc-sections",
        "-Wl,--strip-all",
    ],
    deps = PUBLIC_LIBRARIES,
)

# Kerf for any other program: bazel-bin/dist, with include/kerf and lib/libkerf.so.
kerf_distribution(
    name = "dist",
    api = ":kerf",
    library = ":unbundled",
    visibility = ["//tests:__subpackages__"],
)
