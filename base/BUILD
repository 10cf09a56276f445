load("//tools:rules.bzl", "kerf_library")

package(default_visibility = ["//:__subpackages__"])

kerf_library(
    name = "limits",
    hdrs = ["limits.h"],
)

TEXT_HEADERS = [
    "fingerprint.h",
    "tokenizer.h",
]

filegroup(
    name = "text_headers",
    srcs = TEXT_HEADERS,
)

kerf_library(
    name = "text",
    hdrs = TEXT_HEADERS,
)

kerf_library(
    name = "held_signals",
    hdrs = ["held_signals.h"],
)

kerf_library(
    name = "cancellation",
    srcs = ["cancellation.cc"],
    public_hdrs = ["cancellation.h"],
    deps = [":array"],
)

kerf_library(
    name = "array",
    srcs = [
        "array.cc",
        "dtype.cc",
        "printing.cc",
        "shape.cc",
        "wording.cc",
    ],
    hdrs = [
        "element.h",
        "wording.h",
    ],
    implementation_deps = [":limits"],
    public_hdrs = [
        "api.h",
        "array.h",
        "dtype.h",
        "error.h",
        "float16.h",
        "nest.h",
        "printing.h",
        "shape.h",
    ],
    deps = ["//third_party:fmt"],
)

kerf_library(
    name = "config",
    srcs = [
        "config.cc",
        "json.cc",
        "yaml.cc",
    ],
    implementation_deps = [":limits"],
    public_hdrs = ["config.h"],
    deps = [
        ":array",
        "//third_party:fmt",
        "//third_party:json",
        "//third_party:yaml",
    ],
)
