load("//tools:rules.bzl", "kerf_library")

package(default_visibility = ["//:__subpackages__"])

kerf_library(
    name = "limits",
    hdrs = ["limits.h"],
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
        "shape.cc",
    ],
    hdrs = ["element.h"],
    implementation_deps = [":limits"],
    public_hdrs = [
        "api.h",
        "array.h",
        "dtype.h",
        "error.h",
        "shape.h",
    ],
    deps = ["//third_party:fmt"],
)

kerf_library(
    name = "ir",
    srcs = [
        "builder.cc",
        "cost.cc",
        "dependence.cc",
        "function.cc",
        "interpreter.cc",
        "parser.cc",
        "printer.cc",
        "rewriter.cc",
        "scan.cc",
        "type.cc",
        "verifier.cc",
    ] + glob(["ops/*"]),
    hdrs = [
        "buffer.h",
        "builder.h",
        "cost.h",
        "dependence.h",
        "function.h",
        "interpreter.h",
        "op.h",
        "reduction.h",
        "remarks.h",
        "rewriter.h",
        "scan.h",
        "target.h",
        "text.h",
        "type.h",
        "verifier.h",
        "winograd.h",
    ],
    implementation_deps = [":limits"],
    deps = [
        ":array",
        "//third_party:absl",
        "//third_party:fmt",
    ],
)
