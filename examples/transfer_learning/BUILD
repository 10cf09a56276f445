load("//tools:rules.bzl", "kerf_example")

kerf_example(name = "transfer_learning")
