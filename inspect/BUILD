load("//tools:rules.bzl", "kerf_embed", "kerf_library")

kerf_embed(
    name = "page",
    files = {
        "view.html": "kPage",
        "view.js": "kScript",
    },
    namespace = "kerf::inspect",
)

kerf_library(
    name = "inspect",
    srcs = [
        "advice.cc",
        "advice.h",
        "diff.cc",
        "diff.h",
        "drawing.cc",
        "drawing.h",
        "file_summary.cc",
        "layers.cc",
        "limits.cc",
        "limits.h",
        "page.cc",
        "profile.cc",
        "profile_text.cc",
        "program.cc",
        "subject.cc",
        "subject.h",
        "svg.cc",
        "version.cc",
        "view.cc",
    ],
    hdrs = ["file_summary.h"],
    implementation_deps = [
        "//formats:deflate",
        "//formats:keras_file",
        "//formats:stored_weights",
        "//formats:unicode",
        "//formats:upgrade",
        "//runtime:compiler",
    ],
    public_hdrs = [
        "layers.h",
        "profile.h",
        "program.h",
        "version.h",
    ],
    visibility = [
        "//:__pkg__",
        "//cli:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//base:config",
        "//formats:file",
        "//third_party:fmt",
        "//training",
    ],
)
