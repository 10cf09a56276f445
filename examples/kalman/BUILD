load("//tools:rules.bzl", "kerf_binary")

kerf_binary(
    name = "kalman",
    srcs = ["kalman.cc"],
    deps = ["//:shared"],
)
