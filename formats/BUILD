load("//tools:rules.bzl", "kerf_library")

package(default_visibility = [
    "//:__pkg__",
    "//cli:__pkg__",
    "//graph:__pkg__",
    "//layers:__pkg__",
    "//tests:__subpackages__",
    "//training:__pkg__",
])

kerf_library(
    name = "config",
    srcs = [
        "config.cc",
        "json.cc",
        "nesting.h",
        "yaml.cc",
    ],
    public_hdrs = ["config.h"],
    deps = [
        "//ir:array",
        "//third_party:fmt",
        "//third_party:json",
        "//third_party:yaml",
    ],
)

kerf_library(
    name = "file",
    srcs = ["file.cc"],
    hdrs = ["file.h"],
    deps = [
        "//ir:array",
        "//third_party:fmt",
    ],
)

kerf_library(
    name = "zip_archive",
    srcs = ["zip_archive.cc"],
    hdrs = ["zip_archive.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//ir:array",
        "//third_party:fmt",
        "//third_party:zip",
    ],
)

kerf_library(
    name = "keras_file",
    srcs = [
        "hdf5_image.cc",
        "hdf5_image.h",
        "keras_file.cc",
    ],
    hdrs = ["keras_file.h"],
    deps = [
        ":config",
        ":file",
        ":zip_archive",
        "//ir:array",
        "//third_party:fmt",
        "//third_party:hdf5",
    ],
)

kerf_library(
    name = "array_file",
    srcs = [
        "idx.cc",
        "numpy.cc",
        "stored_array.cc",
        "stored_array.h",
    ],
    public_hdrs = ["array_file.h"],
    deps = [
        ":file",
        ":zip_archive",
        "//ir:array",
        "//third_party:fmt",
        "//third_party:zlib",
    ],
)
