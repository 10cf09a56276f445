load("//tools:rules.bzl", "kerf_test")

kerf_test(
    name = "cli_test",
    srcs = ["cli_test.cc"],
    data = ["//cli:kerf"],
    deps = [
        "//:kerf",
        "//formats:file",
        "//tests/formats:matchers",
        "//third_party:fmt",
    ],
)
