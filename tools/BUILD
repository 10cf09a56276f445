exports_files([
    "bundle.sh",
    "exports.map",
])
