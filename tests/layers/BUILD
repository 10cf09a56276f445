load("//tools:rules.bzl", "kerf_test")

kerf_test(
    name = "layers_test",
    srcs = ["layers_test.cc"],
    deps = [
        "//layers",
        "//tests/graph:expectations",
    ],
)
