load("@python//:suffix.bzl", "SUFFIX")
load("//tools:distribution.bzl", "kerf_distribution")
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

# The package as it is installed. With PYTHONPATH=bazel-bin/python it can be imported.
kerf_distribution(
    name = "kerf",
    extension = ":_core" + SUFFIX,
    sources = glob(["package/*.py*"]) + ["package/py.typed"],
)
