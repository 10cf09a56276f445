load("@python//:suffix.bzl", "SUFFIX")
load("//tools:distribution.bzl", "kerf_distribution", "kerf_links")
load("//tools:rules.bzl", "kerf_binary")

kerf_binary(
    name = "_core" + SUFFIX,
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    linkopts = ["-Wl,--gc-sections"],
    linkshared = True,
    deps = [
        "//:shared",
        "@python//:nanobind",
    ],
)

# The packages as they are installed. With PYTHONPATH=bazel-bin/python they can be imported.
kerf_distribution(
    name = "kerf",
    beside = [":backend"],
    extension = ":_core" + SUFFIX,
    sources = glob([
        "kerf/*.py*",
        "kerf/onnx/*.py",
    ]) + ["kerf/py.typed"],
)

kerf_links(
    name = "backend",
    srcs = glob(["keras_kerf/**/*.py"]),
)
