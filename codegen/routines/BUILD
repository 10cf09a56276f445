load("@toolchain//:prefix.bzl", "PREFIX")
load("//tools:rules.bzl", "kerf_embed", "kerf_library")

# The routines take only pointers and 64-bit integers, and call nothing, so one bitcode serves every
# little-endian 64-bit target.
[genrule(
    name = name + "_bitcode",
    srcs = [
        name + ".cc",
        "//base:text_headers",
    ] + glob(["*.h"]),
    outs = [name + ".bc"],
    cmd = " ".join([
        PREFIX + "/bin/clang++ --no-default-config --target=x86_64-unknown-linux-gnu",
        "-std=c++20 -O2 -fno-unroll-loops -Wall -Wextra -Werror -Wno-psabi -ffreestanding",
        "-nostdlibinc -fno-exceptions -fno-rtti -fno-strict-aliasing -fPIC -fno-ident -I.",
        "-fmax-type-align=4 -emit-llvm -c $(location %s.cc) -o $@" % name,
    ]),
) for name in [
    "attention",
    "pairs",
    "routines",
    "strings",
]]

kerf_embed(
    name = "embedded",
    files = {
        "attention.bc": "kAttentionBitcode",
        "pairs.bc": "kPairsBitcode",
        "routines.bc": "kBitcode",
        "strings.bc": "kStringsBitcode",
    },
    namespace = "kerf::routines",
)

kerf_library(
    name = "routines",
    srcs = ["embedded.cc"],
    hdrs = [
        "attention.h",
        "pairs.h",
        "routines.h",
    ],
    visibility = ["//codegen:__pkg__"],
)
