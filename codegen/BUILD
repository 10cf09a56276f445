load("//tools:rules.bzl", "kerf_library")

package(default_visibility = [
    "//runtime:__subpackages__",
    "//tests:__subpackages__",
])

kerf_library(
    name = "abi",
    hdrs = ["abi.h"],
)

kerf_library(
    name = "codegen",
    srcs = [
        "elementwise.cc",
        "elementwise.h",
        "gemm.cc",
        "loop_emitter.cc",
        "loop_emitter.h",
        "loop_nest.cc",
        "loop_target.cc",
        "lowering.cc",
        "lowering.h",
        "nest_builder.cc",
        "nest_builder.h",
        "object.cc",
        "program.cc",
    ],
    hdrs = [
        "gemm.h",
        "loop_nest.h",
        "loop_target.h",
        "machine.h",
        "object.h",
        "program.h",
    ],
    deps = [
        ":abi",
        "//ir",
        "//third_party:fmt",
        "//third_party:llvm",
    ],
)
