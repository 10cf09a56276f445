"""The public surface is written down in surface/, a line for each thing that a program may rely on.

A line that goes or changes breaks a released program. One that is added is promised for good, so it
must be recorded on purpose: run the tests once with KERF_RECORD_SURFACE=1, which only ever adds.
"""

import dataclasses
import inspect
import json
import os
import re
from pathlib import Path

import numpy as np
from cli_case import CliCase, import_kerf
from compile_commands import clang_flags
from workspace import ROOT, TOOLCHAIN

RECORDS = Path(__file__).resolve().parent / "surface"
IN_ORDER = " has, in order: "
SCOPES = "NamespaceDecl", "CXXRecordDecl", "EnumDecl"
TEMPLATES = "ClassTemplateDecl", "FunctionTemplateDecl", "TypeAliasTemplateDecl"
MEMBERS = "FieldDecl", "VarDecl", "EnumConstantDecl", "TypeAliasDecl"
FUNCTIONS = "FunctionDecl", "CXXMethodDecl", "CXXConstructorDecl", "CXXConversionDecl"


def declarations(node, scope=""):
    """From Clang's syntax tree."""
    name, kind = scope + node.get("name", ""), node["kind"]
    children = [child for child in node.get("inner", []) if not child.get("isImplicit")]
    comments = json.dumps([child for child in children if child["kind"] == "FullComment"])
    if " Internal." in comments:
        return
    if kind in TEMPLATES:
        own = (child for child in children if child.get("name") == node["name"])
        yield from declarations(next(own), scope)
    elif kind in FUNCTIONS and not node.get("explicitlyDeleted"):
        optional = sum(child["kind"] == "ParmVarDecl" and "init" in child for child in children)
        notes = [f"{optional} optional"] * bool(optional) + ["virtual"] * node.get("virtual", False)
        yield "; ".join([f"{name}: {node['type']['qualType']}", *notes])
    elif kind in MEMBERS:
        yield f"{name}: {node['type']['qualType']}"
    elif kind in SCOPES:
        yield from (
            f"{name} is a {base['type']['qualType']}"
            for base in node.get("bases", [])
            if base["access"] == "public"
        )
        is_private, fields = node.get("tagUsed") == "class", []
        for child in children:
            is_private = child.get("access") == "private" if "access" in child else is_private
            if not is_private:
                yield from declarations(child, name + "::")
                fields += [child["name"]] if child["kind"] == "FieldDecl" else []
        if len(fields) > 1:
            yield f"{name}{IN_ORDER}{' '.join(fields)}"


def is_kept(line, now):
    """A struct may gain fields anywhere, since options are given by name."""
    struct, is_order, fields = line.partition(IN_ORDER)
    if line in now or not is_order:
        return line in now
    later = iter(next((new.split() for new in now if new.startswith(struct + IN_ORDER)), []))
    return all(field in later for field in fields.split())


def python_names(owner, scope):
    names = getattr(owner, "__all__", None) or [
        n for n in vars(owner) if not re.match("_(?!_call)", n)
    ]
    if dataclasses.is_dataclass(owner):
        yield from (f"{scope}.{field.name}" for field in dataclasses.fields(owner))
    for name in names:
        member, path = getattr(owner, name), f"{scope}.{name}"
        yield path
        if inspect.isfunction(member) or scope == "kerf.callbacks":
            for place, given in enumerate(inspect.signature(member).parameters.values()):
                where = "keyword" if given.kind == given.KEYWORD_ONLY else place
                yield f"{path}({where}: {given.replace(annotation=given.empty)})"
        if inspect.isclass(member) or inspect.ismodule(member):
            yield from python_names(member, path)


class Surface(CliCase):
    def assert_is_recorded(self, name, lines):
        path, now = RECORDS / f"{name}.txt", set(lines)
        promised = set(path.read_text().splitlines())
        self.assertEqual(
            [line for line in promised if not is_kept(line, now)], [], "These were promised."
        )
        if os.environ.get("KERF_RECORD_SURFACE"):
            path.write_text("".join(f"{line}\n" for line in sorted(now)))
        else:
            self.assertEqual(sorted(now - promised), [], __doc__)

    def test_cpp(self):
        flags = [
            "-fsyntax-only",
            "-fparse-all-comments",
            "-Xclang",
            "-ast-dump=json",
            "-Xclang",
            "-ast-dump-filter=kerf",
        ]
        text = self.call(TOOLCHAIN / "bin/clang++", *clang_flags(), *flags, ROOT / "kerf.h")
        trees = map(json.loads, re.split(r"(?<=\n\})\n(?=\{)", text))
        public = (tree for tree in trees if tree.get("name") == "kerf")
        self.assert_is_recorded("cpp", (line for tree in public for line in declarations(tree)))

    def test_c(self):
        self.with_weights(
            self.sequential([None, 2], ("Dense", {"units": 2, "name": "y"})), *np.ones((2, 1, 2))
        )
        lines = []
        for name, flags in ("plain", []), ("learner", ["--train"]):
            self.kerf("compile", "model.keras", "--output", f"{name}.o", "--cpu", "native", *flags)
            text = re.sub(r"/\*.*?\*/|//.*?$", "", Path(f"{name}.h").read_text(), flags=re.S | re.M)
            lines += re.findall(r"#define \w+", text)
            code = re.sub(r'#.*|extern "C" \{', "", text)
            code = re.sub(r"\) \{.*?\n\}", ");", code, flags=re.S)  # Inline functions' bodies.
            statements = re.findall(r"(?:[^;{}]|\{[^}]*\})+;", code)
            lines += (" ".join(statement.split()) for statement in statements)
        self.assert_is_recorded("c", lines)

    def test_python(self):
        self.assert_is_recorded("python", python_names(import_kerf(), "kerf"))

    def test_command_line(self):
        commands = re.findall(r"^  (\w+)  ", self.kerf("--help").partition("SUBCOMMANDS")[2], re.M)
        lines = []
        for command in "", *commands:
            text = self.kerf(*command.split(), "--help")
            self.assertEqual(f"kerf {command} " in text.partition("Example:")[2], bool(command))
            flags = re.findall(r"^ +(?:-\w, +)?(--[\w-]+)", text, re.M)
            lines += (" ".join(["kerf", *command.split(), flag]) for flag in flags)
        self.assert_is_recorded("command_line", lines)
