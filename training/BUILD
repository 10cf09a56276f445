load("//tools:rules.bzl", "kerf_library")

package(default_visibility = [
    "//:__pkg__",
    "//cli:__pkg__",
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
        "//graph",
        "//third_party:fmt",
    ],
)

kerf_library(
    name = "losses_and_metrics",
    srcs = [
        "alignment.cc",
        "alignment.h",
        "losses.cc",
        "metrics.cc",
    ],
    public_hdrs = [
        "losses.h",
        "metrics.h",
    ],
    deps = [
        ":catalog",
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
        "//third_party:fmt",
    ],
)

kerf_library(
    name = "training",
    srcs = [
        "batches.cc",
        "compile_config.cc",
        "compile_config.h",
        "model.cc",
        "model_file.cc",
        "objective.cc",
        "outputs.cc",
        "progress.cc",
        "progress.h",
        "sequential.cc",
        "trainer.cc",
    ],
    hdrs = [
        "batches.h",
        "objective.h",
        "outputs.h",
        "trainer.h",
    ],
    public_hdrs = [
        "compile_options.h",
        "model.h",
        "sequential.h",
    ],
    deps = [
        ":losses_and_metrics",
        ":optimizers",
        "//formats:keras_file",
        "//graph",
        "//layers",
        "//third_party:fmt",
    ],
    # The models register themselves as layers.
    alwayslink = True,
)
