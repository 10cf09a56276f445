load("//tools:rules.bzl", "kerf_library")

package(default_visibility = [
    "//:__pkg__",
    "//bench:__pkg__",
    "//cli:__pkg__",
    "//export:__pkg__",
    "//inspect:__pkg__",
    "//runtime:__subpackages__",
    "//tensor:__pkg__",
    "//tests:__subpackages__",
])

kerf_library(
    name = "external",
    hdrs = ["external.h"],
    visibility = ["//runtime:__subpackages__"],
)

kerf_library(
    name = "threads",
    srcs = [
        "cores.cc",
        "thread_pool.cc",
    ],
    hdrs = [
        "cores.h",
        "thread_pool.h",
    ],
    implementation_deps = ["//runtime/standalone:pool"],
    deps = ["//codegen:abi"],
)

# What runs a compiled program. It has no path to the compiler.
kerf_library(
    name = "executable",
    srcs = [
        "executable.cc",
        "native.cc",
        "spare_runners.cc",
        "storage.cc",
        "subnormals.h",
    ],
    hdrs = [
        "executable.h",
        "native.h",
        "spare_runners.h",
        "storage.h",
    ],
    public_hdrs = ["options.h"],
    deps = [
        ":external",
        ":threads",
        "//codegen:abi",
        "//ir",
        "//third_party:absl",
        "//third_party:fmt",
    ],
)

kerf_library(
    name = "compiler",
    srcs = [
        "compiler.cc",
        "disk_cache.cc",
        "dump.cc",
        "reference.cc",
        "trials.cc",
        "trials.h",
        "tuned_target.cc",
    ],
    hdrs = [
        "compiler.h",
        "disk_cache.h",
        "dump.h",
        "reference.h",
        "tuned_target.h",
    ],
    deps = [
        ":executable",
        "//codegen",
        "//passes",
        "//runtime/onednn",
        "//third_party:fmt",
        "//third_party:xxhash",
    ],
)

kerf_library(
    name = "runtime",
    srcs = [
        "checks.cc",
        "checks.h",
        "compile.cc",
        "non_finite.cc",
        "non_finite.h",
    ],
    hdrs = ["compile.h"],
    # Its users see none of the compiler's headers, and are not rebuilt when those change.
    implementation_deps = [":compiler"],
    deps = [":executable"],
)
