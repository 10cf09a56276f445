load("//tools:rules.bzl", "kerf_binary")

kerf_binary(
    name = "fma_peak",
    srcs = ["fma_peak.cc"],
    copts = ["-ffp-contract=fast"],
)

[
    kerf_binary(
        name = name,
        srcs = [name + ".cc"],
        deps = ["//:shared"],
    )
    for name in [
        "serving",
        "timed_calls",
        "transforms",
    ]
]

kerf_binary(
    name = "kernel_costs",
    srcs = [
        "kernel_cases.cc",
        "kernel_cases.h",
        "kernel_costs.cc",
    ],
    deps = ["//runtime:compiler"],
)
