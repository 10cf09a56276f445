load("//tools:rules.bzl", "kerf_test")

kerf_test(
    name = "base_test",
    srcs = glob(["*.cc"]),
    deps = [
        "//base:array",
        "//base:config",
        "//tests/formats:matchers",
    ],
)
