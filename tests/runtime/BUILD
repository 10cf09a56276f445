load("//tools:rules.bzl", "kerf_binary", "kerf_library", "kerf_test")

kerf_library(
    name = "allocations",
    testonly = True,
    srcs = ["allocations.cc"],
    hdrs = ["allocations.h"],
    visibility = ["//tests:__subpackages__"],
)

kerf_library(
    name = "resident_memory",
    testonly = True,
    hdrs = ["resident_memory.h"],
    visibility = ["//tests:__subpackages__"],
)

kerf_library(
    name = "random_programs",
    testonly = True,
    srcs = [
        "facts.cc",
        "facts.h",
        "free_program.cc",
        "oracle.cc",
        "random_network.cc",
        "random_program.cc",
        "shrink.cc",
    ],
    hdrs = [
        "free_program.h",
        "oracle.h",
        "random_program.h",
        "shrink.h",
    ],
    copts = ["-O1"],
    deps = [
        "//:kerf",
        "//passes",
        "//runtime",
        "//runtime:compiler",
    ],
)

kerf_binary(
    name = "random_search",
    testonly = True,
    srcs = ["random_search.cc"],
    deps = [":random_programs"],
)

kerf_test(
    name = "differential_test",
    srcs = [
        "balance_test.cc",
        "kernels_test.cc",
        "pairs_test.cc",
        "random_map_test.cc",
        "random_program_test.cc",
        "savings_test.cc",
    ],
    deps = [":random_programs"],
)

kerf_test(
    name = "runtime_test",
    srcs = [
        "libm_test.cc",
        "machine_test.cc",
        "narrow_test.cc",
        "no_data_test.cc",
        "ops_test.cc",
        "runtime_test.cc",
    ],
    deps = [
        ":allocations",
        "//runtime",
        "//runtime:compiler",
        "//runtime/standalone:libm",
    ],
)
