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
        "posix.cc",
    ],
    hdrs = [
        "pool.h",
        "system.h",
    ],
    linkopts = ["-lpthread"],
)

kerf_library(
    name = "libm",
    hdrs = ["libm.h"],
    visibility = ["//tests/runtime:__pkg__"],
)

HOSTED = "pool services "

# For each system: its flags, and its files beside library.cc.
RUNTIMES = {
    "LinuxX86": (
        "--target=x86_64-unknown-linux-gnu -fPIC",
        HOSTED + "posix",
    ),
    "LinuxArm": (
        "--target=aarch64-unknown-linux-gnu -fPIC -mno-outline-atomics",
        HOSTED + "posix",
    ),
    "Windows": (
        "--target=x86_64-w64-windows-gnu",
        HOSTED + "windows",
    ),
    "Macos": (
        "--target=arm64-apple-macos11 -fno-stack-protector",
        HOSTED + "posix",
    ),
    "Web": ("--target=wasm32-unknown-unknown -fvisibility=default", "libm"),
    "Cortex": ("--target=thumbv7em-none-eabihf -mcpu=cortex-m4", ""),
}

[
    genrule(
        name = system,
        srcs = glob([
            "*.cc",
            "*.h",
        ]) + ["//codegen:abi.h"],
        outs = [system + ".bc"],
        cmd = " ".join([
            "for file in library %s; do" % files,
            PREFIX + "/bin/clang++ --no-default-config " + flags,
            "-std=c++20 -Os -Wall -Wextra -Werror -Wno-missing-field-initializers -ffreestanding",
            "-nostdlibinc -fno-exceptions -fno-rtti -fno-ident -ffp-contract=off -I. -emit-llvm",
            "-c $$(dirname $(location library.cc))/$$file.cc -o $@.$$file; done;",
            PREFIX + "/bin/llvm-link $@.* -o $@; rm $@.*",
        ]),
    )
    for system, (flags, files) in RUNTIMES.items()
]

kerf_embed(
    name = "files",
    files = {system + ".bc": "k%sRuntime" % system for system in RUNTIMES} | {"api.h": "kApiHeader"},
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
        ":pool",
        "//codegen:abi",
    ],
)
