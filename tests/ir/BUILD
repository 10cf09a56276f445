load("//tools:rules.bzl", "kerf_test")

kerf_test(
    name = "ir_test",
    srcs = glob(["*.cc"]),
    deps = ["//ir"],
)
