load("//tools:rules.bzl", "kerf_library")

package(default_visibility = [
    "//:__pkg__",
    "//cli:__pkg__",
    "//inspect:__pkg__",
    "//tests:__subpackages__",
])

kerf_library(
    name = "optimizers",
    srcs = [
        "optimizer.cc",
        "optimizers.cc",
        "schedules.cc",
    ],
    public_hdrs = [
        "optimizer.h",
        "optimizers.h",
        "schedules.h",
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
        "alignment.cc",
        "alignment.h",
        "built_in_metric.h",
        "confusion_metrics.cc",
        "losses.cc",
        "metrics.cc",
        "overlap_metrics.cc",
    ],
    public_hdrs = [
        "losses.h",
        "metrics.h",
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
        "//formats:config",
        "//formats:upgrade",
        "//third_party:fmt",
    ],
)

kerf_library(
    name = "distribution",
    srcs = [
        "open_mpi.cc",
        "shard.cc",
    ],
    hdrs = [
        "ranks.h",
        "shard.h",
    ],
    linkopts = ["-ldl"],
    public_hdrs = ["distribution.h"],
    deps = [
        "//graph",
        "//third_party:fmt",
    ],
)

kerf_library(
    name = "data",
    srcs = [
        "feed.cc",
        "image_folder.cc",
        "prefetcher.h",
        "samples.cc",
    ],
    hdrs = [
        "feed.h",
        "samples.h",
    ],
    public_hdrs = [
        "data.h",
        "image_folder.h",
    ],
    deps = [
        ":distribution",
        "//formats:checksum",
        "//formats:file",
        "//formats:image",
        "//graph",
        "//third_party:fmt",
    ],
)

kerf_library(
    name = "training",
    srcs = [
        "adapt.cc",
        "backup.cc",
        "batch_sizes.cc",
        "callback_list.h",
        "callbacks.cc",
        "columns.cc",
        "compile_config.cc",
        "compile_config.h",
        "data_names.cc",
        "data_names.h",
        "divergence.cc",
        "export.cc",
        "fit.cc",
        "identity.cc",
        "loggers.cc",
        "model.cc",
        "model_file.cc",
        "objective.cc",
        "outputs.cc",
        "pass.cc",
        "pass.h",
        "predictor.cc",
        "progress.cc",
        "sequential.cc",
        "trainer.cc",
    ],
    hdrs = [
        "backup.h",
        "batch_sizes.h",
        "divergence.h",
        "identity.h",
        "objective.h",
        "outputs.h",
        "progress.h",
        "trainer.h",
    ],
    public_hdrs = [
        "adapt.h",
        "callback.h",
        "callbacks.h",
        "columns.h",
        "compile_options.h",
        "model.h",
        "predictor.h",
        "sequential.h",
    ],
    deps = [
        ":data",
        ":distribution",
        ":losses_and_metrics",
        ":optimizers",
        "//formats:array_file",
        "//formats:checksum",
        "//formats:csv",
        "//formats:event_file",
        "//formats:file",
        "//formats:keras_file",
        "//formats:upgrade",
        "//graph",
        "//layers",
        "//runtime/export",
        "//third_party:absl",
        "//third_party:fmt",
    ],
    # The models register themselves as layers.
    alwayslink = True,
)
