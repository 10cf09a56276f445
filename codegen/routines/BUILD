load("@toolchain//:prefix.bzl", "PREFIX")
load("//tools:rules.bzl", "kerf_embed", "kerf_library")

# The routines take only pointers and 64-bit integers, and call nothing, so one bitcode serves every
# little-endian 64-bit target.
genrule(
    name = "bitcode",
    srcs = [
        "routines.cc",
        "routines.h",
    ],
    outs = ["routines.bc"],
    cmd = " ".join([
        PREFIX + "/bin/clang++ --no-default-config --target=x86_64-unknown-linux-gnu",
        "-std=c++20 -O2 -fno-unroll-loops -Wall -Wextra -Werror -ffreestanding -nostdlibinc",
        "-fno-exceptions -fno-rtti -fPIC -fno-ident -I. -emit-llvm -c $(location routines.cc) -o $@",
    ]),
)

kerf_embed(
    name = "embedded",
    files = {"routines.bc": "kBitcode"},
    namespace = "kerf::routines",
)

kerf_library(
    name = "routines",
    srcs = ["embedded.cc"],
    hdrs = ["routines.h"],
    visibility = ["//codegen:__pkg__"],
)
