load("//tools:rules.bzl", "kerf_binary", "kerf_library")

kerf_library(
    name = "commands",
    srcs = [
        "bench.cc",
        "commands.cc",
        "data_files.cc",
        "data_files.h",
        "inspect.cc",
        "library.cc",
        "library.h",
        "open_model.cc",
        "open_model.h",
        "run.cc",
        "samples.cc",
        "samples.h",
        "train.cc",
    ],
    hdrs = ["commands.h"],
    deps = [
        "//formats:array_file",
        "//formats:csv",
        "//formats:file",
        "//formats:image",
        "//formats:keras_file",
        "//inspect",
        "//runtime",
        "//runtime/standalone:api",
        "//third_party:absl",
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
    # A plugin finds the whole API in the program itself.
    linkopts = [
        "-Wl,--undefined-glob=_ZN4kerf*",
        "-Wl,--undefined-glob=_ZNK4kerf*",
        "-Wl,--export-dynamic",
        "-Wl,--version-script=$(location //tools:exports.lds)",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":commands",
        "//third_party:cli11",
        "//tools:exports.lds",
    ],
)
