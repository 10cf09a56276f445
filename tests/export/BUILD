load("//tools:model.bzl", "kerf_model")

kerf_model(
    name = "portable",
    model = "//tests/formats:data/loss_scaling.keras",
)

kerf_model(
    name = "narrow",
    flags = [
        "--cpu=x86-64-v2",
        "--threads=1",
    ],
    model = "//tests/formats:data/loss_scaling.keras",
)

cc_test(
    name = "linked_test",
    srcs = ["linked_test.c"],
    deps = [
        ":narrow",
        ":portable",
    ],
)
