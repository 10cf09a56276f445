"""Kerf as a backend of Keras. `import kerf.keras` selects it, and Keras then imports `src`."""

from importlib import metadata

from kerf import Error

# What Keras asks of a backend is private to it, and changes between minor versions.
_SUPPORTED = "3.16"


def _check_keras() -> None:
    try:
        version = metadata.version("keras")
    except metadata.PackageNotFoundError:
        version = ""
    if not version.startswith(f"{_SUPPORTED}."):
        found = f"Keras {version} is installed" if version else "Keras is not installed"
        raise Error(
            f"Kerf is a backend for Keras {_SUPPORTED}, but {found}. Run: pip install "
            f'"keras~={_SUPPORTED}.0". kerf.load opens files of any Keras, and needs none.'
        )


_check_keras()
