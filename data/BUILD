load("//tools:rules.bzl", "kerf_library")

kerf_library(
    name = "data",
    srcs = [
        "image_folder.cc",
        "samples.cc",
    ],
    hdrs = [
        "prefetcher.h",
        "samples.h",
    ],
    public_hdrs = [
        "data.h",
        "image_folder.h",
    ],
    visibility = [
        "//tests:__subpackages__",
        "//training:__pkg__",
    ],
    deps = [
        "//formats:checksum",
        "//formats:file",
        "//formats:image",
        "//tensor",
        "//third_party:fmt",
    ],
)
