load("//tools:rules.bzl", "kerf_plugin", "kerf_test")

kerf_plugin(
    name = "plugin.so",
    srcs = ["plugin.cc"],
)

kerf_test(
    name = "cli_test",
    srcs = [
        "cli_test.cc",
        "kerf_command.h",
        "train_test.cc",
    ],
    data = [
        ":plugin.so",
        "//cli:kerf",
        "//tests/formats:images",
    ],
    deps = [
        "//:kerf",
        "//formats:file",
        "//tests/formats:matchers",
        "//third_party:fmt",
    ],
)
