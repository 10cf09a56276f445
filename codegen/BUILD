load("//tools:rules.bzl", "kerf_library")

package(default_visibility = [
    "//runtime:__subpackages__",
    "//tests:__subpackages__",
])

exports_files(["abi.h"])

kerf_library(
    name = "abi",
    hdrs = ["abi.h"],
)

kerf_library(
    name = "codegen",
    srcs = glob(["*.cc"]),
    hdrs = glob(
        ["*.h"],
        exclude = ["abi.h"],
    ),
    implementation_deps = [
        "//base:cancellation",
        "//base:text",
    ],
    deps = [
        ":abi",
        "//base:held_signals",
        "//codegen/routines",
        "//ir",
        "//third_party:fmt",
        "//third_party:lld",
        "//third_party:llvm",
    ],
)
