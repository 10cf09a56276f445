load("//tools:rules.bzl", "kerf_example")

kerf_example(name = "physics_informed")
