"""A folder that holds all that a user of Kerf needs, and that can be moved anywhere."""

load("@toolchain//:prefix.bzl", "PREFIX")

def _kerf_distribution(ctx):
    folder = ctx.actions.declare_directory(ctx.label.name)
    headers = [
        header
        for header in ctx.attr._api[CcInfo].compilation_context.headers.to_list()
        if "_public/kerf/" in header.path
    ]
    files = {
        "--command": [ctx.executable._command],
        "--extension": ctx.files.extension,
        "--headers": headers,
        "--library": ctx.files._library,
        "--license": ctx.files._license,
        "--schema-license": ctx.files._schema_license,
        "--sources": ctx.files.sources,
        "--templates": ctx.files._templates,
    }
    arguments = ctx.actions.args().add("-I").add(ctx.file._bundle)
    arguments.add("--toolchain", PREFIX).add("--folder", folder.path)
    for flag, values in files.items():
        arguments.add_all(flag, values)
    ctx.actions.run(
        executable = PREFIX + "/bin/python",
        arguments = [arguments],
        inputs = [ctx.file._bundle] + ctx.files.beside + [file for values in files.values() for file in values],
        outputs = [folder],
        use_default_shell_env = True,
        # Copying is as quick as the cache, which would keep every version.
        execution_requirements = {"no-cache": ""},
        progress_message = "Bundling %{output}",
    )
    return DefaultInfo(files = depset([folder]), runfiles = ctx.runfiles([folder]))

kerf_distribution = rule(
    _kerf_distribution,
    attrs = {
        "beside": attr.label_list(doc = "What is to be built whenever the folder is."),
        "extension": attr.label(allow_single_file = True, doc = "Makes the folder a Python package."),
        "sources": attr.label_list(allow_files = True, doc = "That package's other files."),
        "_api": attr.label(default = "//:kerf"),
        "_bundle": attr.label(default = "//tools:bundle.py", allow_single_file = True),
        "_command": attr.label(default = "//cli:kerf", executable = True, cfg = "target"),
        "_library": attr.label(default = "//:libkerf.so", allow_single_file = True),
        "_license": attr.label(default = "//:LICENSE", allow_single_file = True),
        "_schema_license": attr.label(default = "//third_party/onnx:LICENSE", allow_single_file = True),
        "_templates": attr.label(default = "//tools:templates"),
    },
)

def _kerf_links(ctx):
    links = []
    for source in ctx.files.srcs:
        links.append(ctx.actions.declare_file(source.short_path.partition(ctx.label.package + "/")[2]))
        ctx.actions.symlink(output = links[-1], target_file = source)
    return DefaultInfo(files = depset(links))

kerf_links = rule(
    _kerf_links,
    attrs = {"srcs": attr.label_list(allow_files = True)},
    doc = "Links to source files, at the same paths in bazel-bin.",
)
