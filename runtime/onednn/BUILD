load("//tools:rules.bzl", "kerf_library")

kerf_library(
    name = "onednn",
    srcs = [
        "epilogue.cc",
        "epilogue.h",
        "primitive.cc",
        "primitive.h",
        "target.cc",
        "threads.cc",
        "threads.h",
    ],
    hdrs = ["target.h"],
    visibility = [
        "//runtime:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//ir",
        "//runtime:external",
        "//runtime:threads",
        "//third_party:onednn",
    ],
)
