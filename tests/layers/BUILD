load("//tools:rules.bzl", "kerf_test")

kerf_test(
    name = "layers_test",
    srcs = [
        "distortions_test.cc",
        "layers_test.cc",
        "preprocessing_test.cc",
        "recurrent_test.cc",
        "text_test.cc",
    ],
    data = ["//:docs/layers.md"],
    deps = [
        "//layers",
        "//tests/graph:expectations",
    ],
)
