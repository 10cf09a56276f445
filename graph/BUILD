load("//tools:rules.bzl", "kerf_library")

kerf_library(
    name = "graph",
    hdrs = [
        "logits.h",
        "program.h",
        "trainable_state.h",
        "weight_paths.h",
    ],
    public_hdrs = [
        "dynamic.h",
        "gradient.h",
        "jit.h",
        "layer.h",
        "module.h",
        "named_function.h",
        "nest.h",
        "network.h",
        "nn.h",
        "node.h",
        "ops.h",
        "option_list.h",
        "random.h",
        "ref.h",
        "registry.h",
        "tensor.h",
        "variable.h",
    ],
    visibility = [
        "//:__pkg__",
        "//cli:__pkg__",
        "//layers:__pkg__",
        "//tests:__subpackages__",
        "//training:__pkg__",
    ],
    deps = [
        "//formats:config",
        "//formats:keras_file",
        "//ir:array",
    ],
)
