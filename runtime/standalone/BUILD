load("@toolchain//:prefix.bzl", "PREFIX")
load("//tools:rules.bzl", "kerf_embed", "kerf_library")

package(default_visibility = ["//runtime:__subpackages__"])

kerf_library(
    name = "api",
    hdrs = ["api.h"],
    visibility = [
        "//cli:__pkg__",
        "//runtime:__subpackages__",
    ],
)

kerf_library(
    name = "pool",
    srcs = [
        "pool.cc",
        "system.h",
    ],
    hdrs = ["pool.h"],
    linkopts = ["-lpthread"],
)

[
    genrule(
        name = architecture,
        srcs = [
            "api.h",
            "float_mode.h",
            "layout.h",
            "library.cc",
            "pool.cc",
            "pool.h",
            "sizes.h",
            "system.h",
            "//codegen:abi.h",
        ],
        outs = [architecture + ".bc"],
        cmd = " ".join([
            PREFIX + "/bin/clang++ --no-default-config --target=%s-unknown-linux-gnu" % architecture,
            "-std=c++20 -Os -Wall -Wextra -Werror -Wno-missing-field-initializers -ffreestanding",
            "-nostdlibinc -fno-exceptions -fno-rtti -fPIC -fno-ident -mno-outline-atomics -Wno-option-ignored",
            "-I. -include $(location pool.cc) -emit-llvm -c $(location library.cc) -o $@",
        ]),
    )
    for architecture in [
        "aarch64",
        "x86_64",
    ]
]

kerf_embed(
    name = "files",
    files = {
        "aarch64.bc": "kArmRuntime",
        "api.h": "kApiHeader",
        "x86_64.bc": "kX86Runtime",
    },
    namespace = "kerf::standalone",
)

kerf_library(
    name = "embedded",
    srcs = ["files.cc"],
    hdrs = [
        "embedded.h",
        "layout.h",
    ],
    visibility = ["//export:__pkg__"],
    deps = [
        ":api",
        "//codegen:abi",
    ],
)
