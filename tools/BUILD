exports_files([
    "bundle.sh",
    "exports.lds",
])
