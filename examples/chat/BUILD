load("//tools:rules.bzl", "kerf_binary")

kerf_binary(
    name = "chat",
    srcs = [
        "chat.cc",
        "decoder.h",
    ],
    deps = ["//:shared"],
)
