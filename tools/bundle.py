"""Fills a folder with Kerf and all that it needs of the toolchain, so that it works anywhere."""

import argparse
import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

# What is compiled into Kerf, and so has no file of its own.
BUILT_IN = ("cli11", "lld", "llvmdev", "nanobind", "nlohmann_json")
CURL = "libcurl.so.4"
# These packages of GCC's runtime carry no text, and share this one's.
GCC_LICENSE = "share/licenses/gcc/RUNTIME.LIBRARY.EXCEPTION"


def private_name(name: str) -> str:
    """The loader takes any library of the right name, such as an older one that is loaded already.

    Under another name ours is loaded as well. But a process must have only one unwinder.
    """
    return name if name.startswith("libgcc_s") else "libkerf-" + name.removeprefix("lib")


@dataclass
class Bundle:
    toolchain: Path
    folder: Path
    needed: dict[str, Path]

    def copy(self, source: Path, name: str) -> Path:
        placed = self.folder / name
        placed.parent.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copyfile(source, placed))

    def patch(self, file: Path, *flags: str) -> None:
        subprocess.run([self.toolchain / "bin/patchelf", *flags, file], check=True)

    def place(self, source: Path, name: str, search_path: str) -> Path:
        """Installs a binary, to look for what it needs under their private names."""
        placed = self.copy(source, name)
        placed.chmod(0o755)
        strip = self.toolchain / "bin/x86_64-conda-linux-gnu-strip"
        subprocess.run([strip, "--strip-unneeded", placed], check=True)
        renames = (("--replace-needed", old, private_name(old)) for old in self.needed)
        self.patch(placed, *(word for rename in renames for word in rename))
        self.patch(placed, "--remove-needed", CURL)
        self.patch(placed, "--force-rpath", "--set-rpath", search_path)
        return placed

    def cut_off_the_network(self, hdf5: Path) -> None:
        """HDF5 links curl, and 40 MB more with it, for a driver that Kerf never selects."""
        nm = self.toolchain / "bin/x86_64-conda-linux-gnu-nm"
        symbols = re.findall(r" (curl_\w+)", subprocess.check_output([nm, "-Du", hdf5], text=True))
        with tempfile.NamedTemporaryFile("w") as renames:
            print(*(f"{symbol} abort" for symbol in symbols), sep="\n", file=renames, flush=True)
            self.patch(hdf5, "--rename-dynamic-symbols", renames.name)

    def add_licenses(self) -> None:
        files = {str(path.relative_to(self.toolchain)) for path in self.needed.values()}
        for path in sorted((self.toolchain / "conda-meta").glob("*.json")):
            package = json.loads(path.read_text())
            if package["name"] not in BUILT_IN and files.isdisjoint(package["files"]):
                continue
            home = self.folder / "share/licenses" / package["name"]
            texts = self.toolchain / "share/conda-licenses" / path.stem
            if texts.exists():
                shutil.copytree(texts, home)
            elif "GCC-exception" in package["license"]:
                self.copy(self.toolchain / GCC_LICENSE, f"{home}/{Path(GCC_LICENSE).name}")
            else:
                raise SystemExit(f"{path.stem} is to be shipped, but its licence is not at hand.")
            (home / "PACKAGE").write_text(f"{path.stem} of conda-forge: {package['license']}\n")

    def add_templates(self, templates: Iterable[Path], version: str) -> None:
        for template in templates:
            within = "pkgconfig" if template.suffix == ".pc" else "cmake/Kerf"
            placed = self.copy(template, f"lib/{within}/{template.name}")
            placed.write_text(placed.read_text().replace("@VERSION@", version))


def libraries_from(toolchain: Path, library: Path) -> dict[str, Path]:
    """What the library needs of the toolchain, directly or not, by the names that it asks for."""
    found: dict[str, Path] = {}
    pending = [library]
    while pending:
        command = [f"{toolchain}/bin/patchelf", "--print-needed", str(pending.pop())]
        for name in subprocess.check_output(command, text=True).split():
            if name not in (*found, CURL) and (path := toolchain / "lib" / name).exists():
                found[name] = path.resolve()
                pending.append(path)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "toolchain", "folder", "library", "command", "license", "extension":
        parser.add_argument(f"--{name}", type=Path)
    for name in "headers", "templates", "sources":
        parser.add_argument(f"--{name}", type=Path, nargs="*", default=[])
    args = parser.parse_args()
    toolchain = args.toolchain.resolve()
    bundle = Bundle(toolchain, args.folder.absolute(), libraries_from(toolchain, args.library))

    bundle.place(args.library, "lib/libkerf.so", "$ORIGIN/kerf")
    bundle.place(args.command, "bin/kerf", "$ORIGIN/../lib:$ORIGIN/../lib/kerf")
    for name, path in bundle.needed.items():
        placed = bundle.place(path, f"lib/kerf/{private_name(name)}", "$ORIGIN")
        bundle.patch(placed, "--set-soname", placed.name)
        if name.startswith("libhdf5."):
            bundle.cut_off_the_network(placed)
    if args.extension:
        placed = bundle.place(args.extension, args.extension.name, "$ORIGIN/lib:$ORIGIN/lib/kerf")
        # Two whole C++ runtimes in a process corrupt each other's locales. With the system's in
        # front, as it is in a C++ program, ours supplies only the symbols that an older one lacks.
        bundle.patch(placed, "--add-needed", "libstdc++.so.6")
    for source in args.sources:
        bundle.copy(source, source.name)
    for header in args.headers:
        bundle.copy(header, "include/" + str(header).partition("_public/")[2])

    version_header = (bundle.folder / "include/kerf/inspect/version.h").read_text()
    bundle.add_templates(args.templates, re.findall(r'KERF_VERSION "(.*)"', version_header)[0])
    bundle.copy(args.license, "share/licenses/kerf/LICENSE")
    bundle.add_licenses()


if __name__ == "__main__":
    main()
