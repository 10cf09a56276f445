"""A folder that holds all that a C++ program needs to use Kerf, and that can be moved anywhere."""

def _kerf_distribution(ctx):
    folder = ctx.actions.declare_directory(ctx.label.name)
    headers = [
        header
        for header in ctx.attr.api[CcInfo].compilation_context.headers.to_list()
        if "_public/kerf/" in header.path
    ]
    compiler = ctx.attr._cc_toolchain[cc_common.CcToolchainInfo].compiler_executable
    ctx.actions.run(
        executable = ctx.file._bundle,
        arguments = [compiler.rpartition("/bin/")[0], ctx.file.library.path, folder.path] +
                    [header.path for header in headers],
        inputs = headers + [ctx.file.library],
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
        "api": attr.label(providers = [CcInfo], doc = "Its public headers are installed."),
        "library": attr.label(allow_single_file = True, doc = "Becomes lib/libkerf.so."),
        "_bundle": attr.label(default = "//tools:bundle.sh", allow_single_file = True),
        "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
    },
)
