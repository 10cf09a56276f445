load("//tools:rules.bzl", "kerf_binary")

[
    kerf_binary(
        name = name,
        srcs = [name + ".cc"],
        deps = ["//:kerf"],
    )
    for name in [
        "digits",
        "fashion_mnist",
    ]
]
