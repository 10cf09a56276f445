load("//tools:rules.bzl", "kerf_embed", "kerf_library")

kerf_embed(
    name = "web_template",
    files = {"web_module.mjs": "kWebModule"},
    namespace = "kerf::aot",
)

kerf_library(
    name = "export",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = [
            "export.h",
            "library.h",
            "state.h",
        ],
    ) + [":web_template"],
    hdrs = [
        "library.h",
        "state.h",
    ],
    implementation_deps = [
        "//base:config",
        "//base:limits",
        "//formats:file",
        "//formats:onnx_file",
        "//onnx:writer",
        "//runtime:compiler",
        "//runtime/standalone:embedded",
        "//third_party:xxhash",
    ],
    public_hdrs = ["export.h"],
    visibility = [
        "//tests:__subpackages__",
        "//training:__pkg__",
    ],
    deps = ["//tensor"],
)
