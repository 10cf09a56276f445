load("//tools:rules.bzl", "kerf_library")

PUBLIC_HEADERS = [
    "data.h",
    "data_file.h",
    "image_folder.h",
    "schema.h",
]

kerf_library(
    name = "data",
    srcs = glob(["*.cc"]),
    hdrs = glob(
        ["*.h"],
        exclude = PUBLIC_HEADERS,
    ),
    public_hdrs = PUBLIC_HEADERS,
    visibility = [
        "//tests:__subpackages__",
        "//training:__pkg__",
    ],
    deps = [
        "//base:config",
        "//formats:array_file",
        "//formats:checksum",
        "//formats:csv",
        "//formats:file",
        "//formats:image",
        "//formats:unicode",
        "//formats:wav",
        "//tensor",
        "//third_party:absl",
        "//third_party:fmt",
    ],
)
