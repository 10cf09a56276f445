load("//tools:rules.bzl", "kerf_test")

kerf_test(
    name = "training_test",
    srcs = [
        "allocation_test.cc",
        "measures_test.cc",
        "model_file_test.cc",
        "model_test.cc",
        "optimizers_test.cc",
    ],
    deps = [
        "//:kerf",
        "//formats:keras_file",
        "//tests/formats:matchers",
        "//training",
    ],
)
