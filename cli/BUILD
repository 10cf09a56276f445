load("//tools:rules.bzl", "kerf_binary", "kerf_library")

kerf_library(
    name = "commands",
    srcs = [
        "bench.cc",
        "commands.cc",
        "inspect.cc",
        "interruption.cc",
        "interruption.h",
        "library.cc",
        "library.h",
        "library_runs.cc",
        "library_runs.h",
        "logits.cc",
        "logits.h",
        "open_model.cc",
        "open_model.h",
        "open_program.cc",
        "open_program.h",
        "outputs.cc",
        "outputs.h",
        "predictions.cc",
        "predictions.h",
        "quantize.cc",
        "run.cc",
        "safeguard.cc",
        "safeguard.h",
        "samples.cc",
        "samples.h",
        "slips.cc",
        "slips.h",
        "train.cc",
    ],
    hdrs = ["commands.h"],
    deps = [
        "//formats:array_file",
        "//formats:csv",
        "//formats:file",
        "//formats:image",
        "//formats:keras_file",
        "//formats:wav",
        "//inspect",
        "//quantize",
        "//runtime",
        "//runtime/standalone:api",
        "//third_party:absl",
        "//third_party:fmt",
        "//training",
    ],
)

kerf_library(
    name = "entry",
    srcs = [
        "entry.cc",
        "flags.cc",
        "flags.h",
    ],
    hdrs = ["entry.h"],
    # CLI11 is slow to optimise, but -O0 here slows all of libkerf: the linker keeps the first copy
    # of each template instance, and these objects come first.
    visibility = ["//:__pkg__"],
    deps = [
        ":commands",
        "//runtime:threads",
        "//third_party:absl",
        "//third_party:cli11",
    ],
    alwayslink = True,
)

kerf_binary(
    name = "kerf",
    srcs = [
        "entry.h",
        "main.cc",
    ],
    visibility = ["//visibility:public"],
    deps = ["//:shared"],
)
