load("//tools:rules.bzl", "kerf_library", "kerf_test")

kerf_library(
    name = "matchers",
    testonly = True,
    hdrs = ["matchers.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//base:array",
        "//third_party:gtest",
    ],
)

kerf_test(
    name = "formats_test",
    srcs = [
        "data_files_test.cc",
        "files_test.cc",
        "replace_file_test.cc",
        "upgrade_test.cc",
    ],
    data = glob(["data/*"]),
    tags = ["no-sandbox"],  # The sandbox has only one user, and owners are to be tested.
    deps = [
        ":matchers",
        "//base:config",
        "//formats:array_file",
        "//formats:csv",
        "//formats:event_file",
        "//formats:file",
        "//formats:image",
        "//formats:keras_file",
        "//formats:stored_weights",
        "//formats:upgrade",
        "//formats:zip_archive",
    ],
)

filegroup(
    name = "images",
    srcs = glob([
        "data/*.jpg",
        "data/*.png",
    ]),
    visibility = ["//tests:__subpackages__"],
)

exports_files(["data/loss_scaling.keras"])
