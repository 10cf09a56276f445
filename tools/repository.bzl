"""Kerf for another Bazel project, as @libkerf. docs/library.md shows its use.

Kerf builds itself with its own toolchain and cache, so it makes no demands on the project's.
"""

_BUILD = """
exports_files(["bin/kerf"])

cc_library(
    name = "{name}",
    srcs = ["lib/libkerf.so"],
    hdrs = glob(["include/**"]),
    includes = ["include"],
    visibility = ["//visibility:public"],
)
"""

def _kerf_repository(ctx):
    ctx.report_progress("Building Kerf, which the first time takes some minutes")
    built = ctx.execute([ctx.path(Label("//:dev")), "package", "--only", "library", "."], timeout = 4 * 3600)
    if built.return_code:
        fail("Kerf did not build:\n" + built.stderr)

    # Bazel runs programs against links to libkerf.so, beside which there is nothing.
    toolchain = ctx.execute([ctx.path(Label("//:dev")), "environment", "toolchain"]).stdout.strip()
    ctx.execute([toolchain + "/bin/patchelf", "--force-rpath", "--set-rpath", ctx.path("lib/kerf"), "lib/libkerf.so"])
    ctx.file("BUILD", _BUILD.format(name = ctx.attr.name))
    ctx.template("model.bzl", Label(":model.bzl"), {"//cli:kerf": "//:bin/kerf"})

kerf_repository = repository_rule(_kerf_repository, environ = ["KERF_CACHE"])
