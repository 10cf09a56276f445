load("//tools:rules.bzl", "kerf_test")

kerf_test(
    name = "random_program_test",
    srcs = [
        "random_program.cc",
        "random_program.h",
        "random_program_test.cc",
    ],
    deps = [
        "//passes",
        "//runtime",
    ],
)

kerf_test(
    name = "runtime_test",
    srcs = ["runtime_test.cc"],
    deps = ["//runtime"],
)
