load("//tools:rules.bzl", "kerf_test")

kerf_test(
    name = "training_test",
    srcs = [
        "allocation_test.cc",
        "export_test.cc",
        "fit_test.cc",
        "lines.h",
        "meaning_test.cc",
        "measures_test.cc",
        "model_file_test.cc",
        "model_test.cc",
        "optimizers_test.cc",
        "predictor_test.cc",
    ],
    data = ["//tests/formats:data/loss_scaling.keras"],
    deps = [
        "//:kerf",
        "//formats:file",
        "//formats:keras_file",
        "//formats:stored_weights",
        "//formats:zip_archive",
        "//tests/formats:matchers",
        "//tests/runtime:allocations",
        "//training",
    ],
)

kerf_test(
    name = "serving_test",
    srcs = ["serving_test.cc"],
    deps = ["//:kerf"],
)

kerf_test(
    name = "memory_test",
    srcs = ["memory_test.cc"],
    deps = [
        "//:kerf",
        "//tests/runtime:resident_memory",
    ],
)
