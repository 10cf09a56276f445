load("@toolchain//:prefix.bzl", "PREFIX")
load("//tools:rules.bzl", "kerf_embed", "kerf_library")

# The routines take only pointers and 64-bit integers, and call nothing, so one bitcode serves all the
# little-endian targets whose pointers have its width.
TRIPLES = {
    32: "wasm32-unknown-unknown",
    64: "x86_64-unknown-linux-gnu",
}

BITCODES = [("pairs", 64)] + [
    (name, bits)
    for name in [
        "attention",
        "routines",
        "strings",
    ]
    for bits in TRIPLES
]

[genrule(
    name = "%s%d" % (name, bits),
    srcs = [
        name + ".cc",
        "//base:text_headers",
    ] + glob(["*.h"]),
    outs = ["%s%d.bc" % (name, bits)],
    cmd = " ".join([
        PREFIX + "/bin/clang++ --no-default-config --target=" + TRIPLES[bits],
        "-std=c++20 -O2 -fno-unroll-loops -Wall -Wextra -Werror -Wno-psabi -ffreestanding",
        "-nostdlibinc -fno-exceptions -fno-rtti -fno-strict-aliasing -fno-ident -I.",
        "-fPIC" if bits == 64 else "-fvisibility=default",
        "-fmax-type-align=4 -emit-llvm -c $(location %s.cc) -o $@" % name,
    ]),
) for name, bits in BITCODES]

kerf_embed(
    name = "embedded",
    files = {"%s%d.bc" % (name, bits): "k%s%d" % (
        name.title(),
        bits,
    ) for name, bits in BITCODES},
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
