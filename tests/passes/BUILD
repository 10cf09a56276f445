load("//tools:rules.bzl", "kerf_test")

kerf_test(
    name = "passes_test",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    deps = ["//passes"],
)
