load("//tools:rules.bzl", "kerf_test")

kerf_test(
    name = "differential_test",
    srcs = [
        "kernels_test.cc",
        "oracle.cc",
        "oracle.h",
        "random_program.cc",
        "random_program.h",
        "random_program_test.cc",
    ],
    deps = [
        "//passes",
        "//runtime",
        "//runtime:compiler",
    ],
)

kerf_test(
    name = "runtime_test",
    srcs = [
        "machine_test.cc",
        "runtime_test.cc",
    ],
    deps = [
        "//runtime",
        "//runtime:compiler",
    ],
)
