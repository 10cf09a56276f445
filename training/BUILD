load("//tools:rules.bzl", "kerf_library")

package(default_visibility = [
    "//:__pkg__",
    "//cli:__pkg__",
    "//inspect:__pkg__",
    "//quantize:__pkg__",
    "//tests:__subpackages__",
])

kerf_library(
    name = "optimizers",
    srcs = [
        "optimizers/optimizer.cc",
        "optimizers/optimizers.cc",
        "optimizers/schedules.cc",
    ],
    public_hdrs = [
        "optimizers/optimizer.h",
        "optimizers/optimizers.h",
        "optimizers/schedules.h",
    ],
    deps = [
        ":catalog",
        ":distribution",
        "//graph",
        "//third_party:fmt",
    ],
)

kerf_library(
    name = "losses_and_metrics",
    srcs = [
        "losses/alignment.cc",
        "losses/alignment.h",
        "losses/losses.cc",
        "metrics/built_in_metric.h",
        "metrics/confusion_metrics.cc",
        "metrics/metrics.cc",
        "metrics/overlap_metrics.cc",
    ],
    public_hdrs = [
        "losses/losses.h",
        "metrics/metrics.h",
    ],
    deps = [
        ":catalog",
        ":distribution",
        "//graph",
        "//third_party:fmt",
    ],
)

kerf_library(
    name = "catalog",
    srcs = ["catalog.cc"],
    hdrs = ["catalog.h"],
    visibility = ["//visibility:private"],
    deps = [
        "//base:config",
        "//formats:upgrade",
        "//graph",
        "//third_party:fmt",
    ],
)

kerf_library(
    name = "distribution",
    srcs = [
        "distributed/open_mpi.cc",
        "distributed/shard.cc",
    ],
    hdrs = [
        "distributed/shard.h",
    ],
    linkopts = ["-ldl"],
    public_hdrs = ["distributed/distribution.h"],
    deps = [
        "//graph",
        "//third_party:fmt",
    ],
)

kerf_library(
    name = "training",
    srcs = [
        "adapt.cc",
        "callbacks/backup.cc",
        "callbacks/callback_list.h",
        "callbacks/callbacks.cc",
        "callbacks/loggers.cc",
        "callbacks/progress.cc",
        "compile_config.cc",
        "compile_config.h",
        "data_names.cc",
        "data_names.h",
        "divergence.cc",
        "feed.cc",
        "fit.cc",
        "identity.cc",
        "imported_model.cc",
        "model.cc",
        "model_data.cc",
        "model_file.cc",
        "model_program.cc",
        "objective.cc",
        "outputs.cc",
        "pass.cc",
        "pass.h",
        "sequential.cc",
        "table_encoder.cc",
        "trainer.cc",
    ],
    hdrs = [
        "callbacks/backup.h",
        "callbacks/progress.h",
        "divergence.h",
        "feed.h",
        "identity.h",
        "imported_model.h",
        "model_program.h",
        "objective.h",
        "outputs.h",
        "trainer.h",
    ],
    public_hdrs = [
        "adapt.h",
        "callbacks/callback.h",
        "callbacks/callbacks.h",
        "model_data.h",
        "compile_options.h",
        "model.h",
        "sequential.h",
    ],
    deps = [
        ":distribution",
        ":losses_and_metrics",
        ":optimizers",
        "//data",
        "//export",
        "//formats:array_file",
        "//formats:checksum",
        "//formats:csv",
        "//formats:event_file",
        "//formats:file",
        "//formats:keras_file",
        "//formats:onnx_file",
        "//formats:upgrade",
        "//graph",
        "//layers",
        "//onnx",
        "//third_party:absl",
        "//third_party:fmt",
    ],
    # The models register themselves as layers.
    alwayslink = True,
)
