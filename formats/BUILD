load("//tools:rules.bzl", "kerf_library")

package(default_visibility = [
    "//:__pkg__",
    "//cli:__pkg__",
    "//graph:__pkg__",
    "//inspect:__pkg__",
    "//layers:__pkg__",
    "//tests:__subpackages__",
    "//training:__pkg__",
])

kerf_library(
    name = "config",
    srcs = [
        "config.cc",
        "json.cc",
        "yaml.cc",
    ],
    implementation_deps = ["//ir:limits"],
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
    srcs = [
        "file.cc",
        "file_image.cc",
        "mapped_file.cc",
        "replace_file.cc",
    ],
    hdrs = [
        "descriptor.h",
        "file.h",
        "file_image.h",
        "mapped_file.h",
    ],
    implementation_deps = ["//ir:held_signals"],
    deps = [
        "//ir:array",
        "//third_party:fmt",
    ],
)

kerf_library(
    name = "checksum",
    srcs = ["checksum.cc"],
    hdrs = ["checksum.h"],
    implementation_deps = ["//third_party:zlib"],
)

kerf_library(
    name = "snake_case",
    srcs = ["snake_case.cc"],
    hdrs = ["snake_case.h"],
    deps = ["//third_party:absl"],
)

kerf_library(
    name = "zip_archive",
    srcs = ["zip_archive.cc"],
    hdrs = ["zip_archive.h"],
    implementation_deps = [
        ":checksum",
        "//ir:limits",
    ],
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":file",
        "//ir:array",
        "//third_party:fmt",
        "//third_party:zip",
    ],
)

kerf_library(
    name = "stored_array",
    srcs = ["stored_array.cc"],
    hdrs = ["stored_array.h"],
    visibility = ["//visibility:private"],
    deps = [
        "//ir:array",
        "//third_party:fmt",
    ],
)

kerf_library(
    name = "stored_weights",
    srcs = [
        "hdf5_driver.cc",
        "hdf5_driver.h",
        "hdf5_image.cc",
        "pickled_arrays.cc",
        "stored_weights.cc",
    ],
    hdrs = [
        "hdf5_image.h",
        "pickled_arrays.h",
        "stored_weights.h",
        "weight_map.h",
    ],
    implementation_deps = ["//ir:limits"],
    visibility = [
        "//inspect:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":config",
        ":file",
        ":stored_array",
        ":zip_archive",
        "//ir:array",
        "//third_party:fmt",
        "//third_party:hdf5",
    ],
)

kerf_library(
    name = "upgrade",
    srcs = glob(["upgrade/*.cc"]),
    hdrs = glob(["upgrade/*.h"]),
    implementation_deps = ["//ir:limits"],
    deps = [
        ":config",
        ":file",
        ":snake_case",
        ":stored_weights",
        "//ir:array",
        "//third_party:absl",
        "//third_party:fmt",
    ],
)

kerf_library(
    name = "keras_file",
    srcs = [
        "cut.cc",
        "foreign_files.cc",
        "foreign_files.h",
        "keras_file.cc",
    ],
    hdrs = [
        "cut.h",
        "keras_file.h",
    ],
    deps = [
        ":config",
        ":file",
        ":stored_weights",
        ":upgrade",
        ":zip_archive",
        "//ir:array",
        "//third_party:absl",
        "//third_party:fmt",
    ],
)

kerf_library(
    name = "array_file",
    srcs = [
        "idx.cc",
        "numpy.cc",
    ],
    hdrs = ["numpy.h"],
    implementation_deps = ["//ir:limits"],
    public_hdrs = ["array_file.h"],
    deps = [
        ":file",
        ":stored_array",
        ":zip_archive",
        "//ir:array",
        "//third_party:fmt",
        "//third_party:zlib",
    ],
)

kerf_library(
    name = "csv",
    srcs = [
        "csv.cc",
        "csv_header.cc",
        "csv_numbers.cc",
        "csv_numbers.h",
        "csv_records.cc",
    ],
    hdrs = [
        "csv_header.h",
        "csv_records.h",
    ],
    public_hdrs = ["csv.h"],
    deps = [
        ":file",
        "//ir:array",
        "//third_party:absl",
        "//third_party:fmt",
    ],
)

kerf_library(
    name = "image",
    srcs = [
        "image.cc",
        "image_decoders.cc",
    ],
    hdrs = ["image_decoders.h"],
    implementation_deps = ["//ir:limits"],
    public_hdrs = ["image.h"],
    deps = [
        ":file",
        "//ir:array",
        "//third_party:absl",
        "//third_party:fmt",
        "//third_party:gif",
        "//third_party:jpeg",
        "//third_party:png",
    ],
)

kerf_library(
    name = "event_file",
    srcs = ["event_file.cc"],
    hdrs = ["event_file.h"],
    deps = [
        ":file",
        "//ir:array",
        "//third_party:fmt",
    ],
)
