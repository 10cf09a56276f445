"""A Keras file as a library that C and C++ targets can depend on."""

def _compile_model(ctx):
    arguments = ctx.actions.args().add("compile").add(ctx.file.model)
    arguments.add("--output", ctx.outputs.object).add_all(ctx.attr.flags)
    ctx.actions.run(
        executable = ctx.executable._kerf,
        arguments = [arguments],
        inputs = [ctx.file.model],
        outputs = [ctx.outputs.object, ctx.outputs.header],
        progress_message = "Compiling the model %{input}",
    )

_compiled_model = rule(
    _compile_model,
    attrs = {
        "flags": attr.string_list(),
        "header": attr.output(),
        "model": attr.label(allow_single_file = True),
        "object": attr.output(),
        # The usual "exec" would build all of Kerf a second time.
        "_kerf": attr.label(default = "//cli:kerf", allow_files = True, executable = True, cfg = "target"),
    },
)

def kerf_model(name, model, flags = [], **kwargs):
    """A cc_library with the header NAME.h. The `flags` go to `kerf compile`."""
    _compiled_model(name = name + "_compiled", model = model, flags = flags, object = name + ".o", header = name + ".h")
    native.cc_library(
        name = name,
        srcs = [name + ".o"],
        hdrs = [name + ".h"],
        linkopts = ["-lm", "-lpthread"],
        linkstatic = True,
        **kwargs
    )
