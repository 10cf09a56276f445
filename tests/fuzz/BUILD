load("//tools:rules.bzl", "kerf_binary", "kerf_library", "kerf_test")

kerf_library(
    name = "targets",
    testonly = True,
    srcs = ["targets.cc"],
    hdrs = ["targets.h"],
    deps = [
        "//:kerf",
        "//formats:file",
        "//formats:image",
        "//formats:stored_weights",
        "//runtime:compiler",
    ],
)

# For ./dev fuzz.
kerf_binary(
    name = "fuzzer",
    testonly = True,
    srcs = [
        "choices.h",
        "fuzzer.cc",
        "mutation.cc",
        "mutation.h",
        "onnx_mutation.cc",
    ],
    linkopts = ["-fsanitize=fuzzer"],
    tags = ["manual"],
    deps = [
        ":targets",
        "//formats:zip_archive",
        "//third_party/onnx:schema",
    ],
)

kerf_test(
    name = "findings_test",
    srcs = ["findings_test.cc"],
    data = glob(["findings/*/*"]),
    deps = [":targets"],
)
