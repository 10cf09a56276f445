exports_files([
    "bundle.py",
    "exports.lds",
])

filegroup(
    name = "templates",
    srcs = glob([
        "package/*.cmake",
        "package/*.pc",
    ]),
    visibility = ["//:__subpackages__"],
)
