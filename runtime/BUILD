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
    name = "executable",
    srcs = ["executable.cc"],
    hdrs = [
        "executable.h",
        "storage.h",
    ],
    public_hdrs = ["options.h"],
    deps = [
        "//ir",
        "//third_party:absl",
        "//third_party:fmt",
    ],
)

kerf_library(
    name = "runtime",
    srcs = [
        "compile.cc",
        "reference.cc",
        "reference.h",
    ],
    hdrs = ["compile.h"],
    deps = [
        ":executable",
        "//passes",
    ],
)
