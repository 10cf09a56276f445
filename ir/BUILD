load("//tools:rules.bzl", "kerf_library")

package(default_visibility = ["//:__subpackages__"])

kerf_library(
    name = "array",
    srcs = [
        "array.cc",
        "dtype.cc",
        "shape.cc",
    ],
    hdrs = ["element.h"],
    public_hdrs = [
        "api.h",
        "array.h",
        "dtype.h",
        "error.h",
        "shape.h",
    ],
    deps = ["//third_party:fmt"],
)
