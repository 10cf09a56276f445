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
        "float16.h",
        "shape.h",
    ],
    deps = ["//third_party:fmt"],
)

kerf_library(
    name = "ir",
    srcs = [
        "builder.cc",
        "control_flow.cc",
        "cost.cc",
        "dependence.cc",
        "dim.cc",
        "function.cc",
        "index_map.cc",
        "interpreter.cc",
        "parser.cc",
        "plan.cc",
        "printer.cc",
        "rewriter.cc",
        "specialize.cc",
        "type.cc",
        "verifier.cc",
    ] + glob(["ops/*"]),
    hdrs = [
        "attributes.h",
        "buffer.h",
        "builder.h",
        "control_flow.h",
        "cost.h",
        "cost_model.h",
        "dependence.h",
        "dim.h",
        "function.h",
        "index_map.h",
        "interpreter.h",
        "machine.h",
        "op.h",
        "plan.h",
        "reduction.h",
        "remarks.h",
        "rewriter.h",
        "specialize.h",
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
