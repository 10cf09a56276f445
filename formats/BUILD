load("@toolchain//:prefix.bzl", "PREFIX")
load("//tools:rules.bzl", "kerf_library")

package(default_visibility = [
    "//:__pkg__",
    "//cli:__pkg__",
    "//data:__pkg__",
    "//export:__pkg__",
    "//graph:__pkg__",
    "//inspect:__pkg__",
    "//layers:__pkg__",
    "//onnx:__pkg__",
    "//tests:__subpackages__",
    "//training:__pkg__",
])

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
    implementation_deps = [
        "//base:held_signals",
        "//third_party:absl",
    ],
    deps = [
        "//base:array",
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
    name = "deflate",
    srcs = ["deflate.cc"],
    hdrs = ["deflate.h"],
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
        "//base:limits",
    ],
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":file",
        "//base:array",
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
        "//base:array",
        "//third_party:fmt",
    ],
)

kerf_library(
    name = "stored_weights",
    srcs = [
        "keras/hdf5_driver.cc",
        "keras/hdf5_driver.h",
        "keras/hdf5_image.cc",
        "keras/pickled_arrays.cc",
        "keras/stored_weights.cc",
    ],
    hdrs = [
        "keras/hdf5_image.h",
        "keras/pickled_arrays.h",
        "keras/stored_weights.h",
        "keras/weight_map.h",
    ],
    implementation_deps = ["//base:limits"],
    visibility = [
        "//inspect:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":file",
        ":stored_array",
        ":zip_archive",
        "//base:array",
        "//base:config",
        "//third_party:fmt",
        "//third_party:hdf5",
    ],
)

kerf_library(
    name = "upgrade",
    srcs = glob(["keras/upgrade/*.cc"]),
    hdrs = glob(["keras/upgrade/*.h"]),
    implementation_deps = ["//base:limits"],
    deps = [
        ":file",
        ":snake_case",
        ":stored_weights",
        "//base:array",
        "//base:config",
        "//third_party:absl",
        "//third_party:fmt",
    ],
)

kerf_library(
    name = "keras_file",
    srcs = [
        "keras/cut.cc",
        "keras/foreign_files.cc",
        "keras/foreign_files.h",
        "keras/keras_file.cc",
    ],
    hdrs = [
        "keras/cut.h",
        "keras/keras_file.h",
    ],
    deps = [
        ":file",
        ":onnx_file",
        ":stored_weights",
        ":upgrade",
        ":zip_archive",
        "//base:array",
        "//base:config",
        "//third_party:absl",
        "//third_party:fmt",
    ],
)

kerf_library(
    name = "array_file",
    srcs = [
        "idx.cc",
        "numpy.cc",
        "safetensors.cc",
    ],
    hdrs = ["numpy.h"],
    implementation_deps = [
        "//base:config",
        "//base:limits",
    ],
    public_hdrs = ["array_file.h"],
    deps = [
        ":file",
        ":stored_array",
        ":unicode",
        ":zip_archive",
        "//base:array",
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
        "csv_records.cc",
        "dates.cc",
    ],
    hdrs = [
        "csv_file.h",
        "csv_header.h",
        "csv_numbers.h",
        "csv_records.h",
        "dates.h",
    ],
    public_hdrs = ["csv.h"],
    deps = [
        ":file",
        ":unicode",
        "//base:array",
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
    implementation_deps = ["//base:limits"],
    public_hdrs = ["image.h"],
    deps = [
        ":file",
        "//base:array",
        "//third_party:absl",
        "//third_party:fmt",
        "//third_party:gif",
        "//third_party:jpeg",
        "//third_party:png",
    ],
)

kerf_library(
    name = "wav",
    srcs = ["wav.cc"],
    implementation_deps = [
        ":file",
        "//base:limits",
        "//third_party:fmt",
        "//third_party:sndfile",
    ],
    public_hdrs = ["wav.h"],
    deps = ["//base:array"],
)

kerf_library(
    name = "unicode",
    srcs = ["unicode.cc"],
    hdrs = ["unicode.h"],
    implementation_deps = [
        "//base:array",
        "//base:limits",
        "//third_party:icu",
    ],
)

genrule(
    name = "generated_events",
    srcs = ["events.proto"],
    outs = [
        "events.pb.cc",
        "events.pb.h",
    ],
    cmd = "{}/bin/protoc --cpp_out=$(BINDIR) -I. $<".format(PREFIX),
)

cc_library(
    name = "events",
    srcs = ["events.pb.cc"],
    hdrs = ["events.pb.h"],
    copts = ["-fvisibility=hidden"],
    linkstatic = True,
    visibility = ["//visibility:private"],
    deps = ["//third_party:protobuf"],
)

kerf_library(
    name = "event_file",
    srcs = ["event_file.cc"],
    hdrs = ["event_file.h"],
    implementation_deps = [
        ":events",
        "//third_party:absl",
    ],
    deps = [
        ":file",
        "//base:array",
        "//third_party:fmt",
    ],
)

kerf_library(
    name = "onnx_file",
    srcs = [
        "onnx/decode.cc",
        "onnx/encode.cc",
        "onnx/graph_edits.cc",
        "onnx/protos.cc",
        "onnx/protos.h",
    ],
    hdrs = ["onnx/onnx_file.h"],
    implementation_deps = [
        ":file",
        "//base:config",
        "//base:limits",
        "//third_party:absl",
        "//third_party:fmt",
        "//third_party/onnx:schema",
    ],
    deps = ["//base:array"],
)
