load("//tools:rules.bzl", "kerf_binary", "kerf_library")

kerf_library(
    name = "commands",
    srcs = [
        "bench.cc",
        "commands.cc",
        "open_model.cc",
        "open_model.h",
        "samples.cc",
        "samples.h",
    ],
    hdrs = ["commands.h"],
    deps = [
        "//formats:array_file",
        "//formats:file",
        "//third_party:fmt",
        "//training",
    ],
)

kerf_binary(
    name = "kerf",
    srcs = ["main.cc"],
    # Parsing flags takes no time, and optimising CLI11 takes long.
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":commands",
        "//third_party:cli11",
    ],
)
