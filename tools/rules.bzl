"""Kerf's C++ rules: the native ones, with its warnings and its public headers."""

_COPTS = [
    "-Wall",
    "-Wextra",
    "-Werror",
    # Options structs are filled in part, by designated initializers.
    "-Wno-missing-field-initializers",
    "-fvisibility=hidden",
    "-fvisibility-inlines-hidden",
]

def kerf_library(name, public_hdrs = [], copts = [], deps = [], **kwargs):
    """A library whose `public_hdrs` are installed, and included as "kerf/<folder>/<file>"."""
    if public_hdrs:
        native.cc_library(
            name = name + "_public",
            hdrs = public_hdrs,
            include_prefix = ("kerf/" + native.package_name()).rstrip("/"),
            visibility = ["//visibility:private"],
        )
        deps = deps + [":" + name + "_public"]
    native.cc_library(name = name, copts = _COPTS + copts, deps = deps, linkstatic = True, **kwargs)

def kerf_binary(name, copts = [], **kwargs):
    native.cc_binary(name = name, copts = _COPTS + copts, **kwargs)

def kerf_test(name, copts = [], deps = [], **kwargs):
    """A GoogleTest binary. Tests are not optimised, which halves their compile time."""
    native.cc_test(
        name = name,
        copts = _COPTS + ["-O0", "-U_FORTIFY_SOURCE"] + copts,
        deps = deps + ["//third_party:gtest"],
        **kwargs
    )

kerf_headers = rule(
    lambda ctx: [CcInfo(compilation_context = ctx.attr.library[CcInfo].compilation_context)],
    attrs = {"library": attr.label(providers = [CcInfo])},
    doc = "A library's headers without its code.",
)

def kerf_plugin(name, **kwargs):
    """A library for `kerf --plugin` and Python's `kerf.load`."""
    kerf_binary(name = name, linkshared = True, deps = [Label("//:shared")], **kwargs)

def kerf_example(name, data = []):
    """A program of one file that checks its own result, and so is also a test."""
    native.cc_test(
        name = name,
        srcs = [name + ".cc"],
        copts = _COPTS + ["-O0", "-U_FORTIFY_SOURCE"],
        data = data,
        tags = ["cpu:2"],  # It trains on several threads.
        deps = ["//:kerf"],
    )

def kerf_embed(name, namespace, files):
    """Makes NAME.cc, with a std::string_view of each file's bytes. `files` maps them to names."""
    lines = ["echo '#include <string_view>'", "echo 'namespace %s {'" % namespace]
    for file, variable in files.items():
        lines += [
            "echo 'extern const std::string_view %s('" % variable,
            "od -An -v -tx1 $(location %s) | sed 's/ /\\\\x/g; s/.*/\"&\"/'" % file,
            "echo \", $$(wc -c <$(location %s)));\"" % file,
        ]
    native.genrule(
        name = name,
        srcs = files.keys(),
        outs = [name + ".cc"],
        cmd = "{ %s; echo '}'; } >$@" % "; ".join(lines),
    )
