load("//tools:rules.bzl", "kerf_test")

kerf_test(
    name = "array_test",
    srcs = ["array_test.cc"],
    deps = ["//ir:array"],
)
