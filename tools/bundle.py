"""Fills a folder with Kerf and all that it needs of the toolchain, so that it works anywhere."""

import argparse
import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

# What is compiled into Kerf, and so has no file of its own.
BUILT_IN = ("cli11", "lld", "llvmdev", "nanobind", "nlohmann_json")
CURL = "libcurl.so.4"
# Strings and exceptions pass between Kerf and its host, so the two must share these symbols.
CPP_RUNTIME = ("libstdc++.so.6", "libgcc_s.so.1")
# What a library looks for and does not define: zstd's tracing, and initializers of thread_locals.
HOOKS = ("ZSTD_trace_", "_ZTH")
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

    def symbols(self, file: Path, *, defined: bool) -> set[str]:
        nm = self.toolchain / "bin/x86_64-conda-linux-gnu-nm"
        which = "--defined-only" if defined else "--undefined-only"
        table = subprocess.check_output([nm, "-DP", which, file], text=True)
        # Those of the type A are the names of versions.
        return set(re.findall(r"^([^@ ]+)\S* [^A]", table, re.MULTILINE))

    @cached_property
    def private_symbols(self) -> set[str]:
        private: set[str] = set()
        shared: set[str] = set()
        for name, path in self.needed.items():
            (shared if name in CPP_RUNTIME else private).update(self.symbols(path, defined=True))
        return private - shared

    def isolate(self, file: Path, *, is_private: bool) -> None:
        """Renames what the file takes from the private libraries, and if it is one, what it gives.

        The loader binds a symbol to the first library that has it, whatever that library's name.
        So a host's own HDF5, say, would serve Kerf, or Kerf's would serve the host.
        """
        wanted = self.symbols(file, defined=False)
        private = {
            name for name in wanted if name in self.private_symbols or name.startswith(HOOKS)
        }
        if is_private:
            private |= self.symbols(file, defined=True)
        renames = {name: "kerf." + name for name in private}
        # HDF5 links curl, and 40 MB more with it, for a driver that Kerf never selects.
        renames |= {name: "abort" for name in wanted if name.startswith("curl_")}
        if not renames:
            return
        with tempfile.NamedTemporaryFile("w") as table:
            table.writelines(f"{old} {new}\n" for old, new in sorted(renames.items()))
            table.flush()
            self.patch(file, "--rename-dynamic-symbols", table.name)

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
    for name in (
        "toolchain",
        "folder",
        "library",
        "command",
        "license",
        "schema-license",
        "extension",
    ):
        parser.add_argument(f"--{name}", type=Path)
    for name in "headers", "templates", "sources":
        parser.add_argument(f"--{name}", type=Path, nargs="*", default=[])
    args = parser.parse_args()
    toolchain = args.toolchain.resolve()
    bundle = Bundle(toolchain, args.folder.absolute(), libraries_from(toolchain, args.library))

    placed = bundle.place(args.library, "lib/libkerf.so", "$ORIGIN/kerf")
    bundle.isolate(placed, is_private=False)
    bundle.place(args.command, "bin/kerf", "$ORIGIN/../lib:$ORIGIN/../lib/kerf")
    for name, path in bundle.needed.items():
        placed = bundle.place(path, f"lib/kerf/{private_name(name)}", "$ORIGIN")
        bundle.patch(placed, "--set-soname", placed.name)
        if name not in CPP_RUNTIME:
            bundle.isolate(placed, is_private=True)
    if args.extension:
        placed = bundle.place(args.extension, args.extension.name, "$ORIGIN/lib:$ORIGIN/lib/kerf")
        # Two whole C++ runtimes in a process corrupt each other's locales. With the system's in
        # front, as it is in a C++ program, ours supplies only the symbols that an older one lacks.
        bundle.patch(placed, "--add-needed", "libstdc++.so.6")
    for source in args.sources:
        bundle.copy(source, str(source).rpartition("python/kerf/")[2])
    for header in args.headers:
        bundle.copy(header, "include/" + str(header).partition("_public/")[2])

    version_header = (bundle.folder / "include/kerf/inspect/version.h").read_text()
    bundle.add_templates(args.templates, re.findall(r'KERF_VERSION "(.*)"', version_header)[0])
    bundle.copy(args.license, "share/licenses/kerf/LICENSE")
    bundle.copy(args.schema_license, "share/licenses/onnx/LICENSE")
    bundle.add_licenses()


if __name__ == "__main__":
    main()
