load("//tools:rules.bzl", "kerf_example")

kerf_example(
    name = "char_transformer",
    data = ["//:LICENSE"],
)
