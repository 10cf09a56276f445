workspace(name = "kerf")

load("//third_party:python.bzl", "python_repository")
load("//third_party:toolchain.bzl", "toolchain_repository")

toolchain_repository(name = "toolchain")

python_repository(name = "python")

# Bazel would download these three. Kerf uses native rules alone, so stubs keep the build offline.
[
    local_repository(
        name = name,
        path = "third_party/stubs/" + name,
    )
    for name in [
        "bazel_skylib",
        "rules_cc",
        "rules_python",
    ]
]
