load("//tools:rules.bzl", "kerf_binary")

kerf_binary(
    name = "fma_peak",
    srcs = ["fma_peak.cc"],
    copts = ["-ffp-contract=fast"],
)
