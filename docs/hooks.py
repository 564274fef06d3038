"""What MkDocs needs beyond docs/: the files that its pages link to, and run-time functions."""

import inspect
import os
import re
import sys
from pathlib import Path
from typing import Any

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

import torch_tigre  # noqa: F401 (`Docstrings` looks into its modules)

DOCS = Path(__file__).resolve().parent
ROOT = DOCS.parent
LISTED = {".py": "python", ".sh": "sh", ".h": "cpp", ".cpp": "cpp", ".cu": "cuda", "": "text"}
CODE_OR_LINK = re.compile(r"(`+)[^`].*?\1|(?<=\]\()(?!\w+:)(?P<path>[^)#]+)", re.DOTALL)


def place(path: Path) -> str:
    """Where a file of the repository stands in the site."""
    if path == ROOT / "README.md":
        return "index.md"
    name = path.relative_to(DOCS if path.is_relative_to(DOCS) else ROOT).as_posix()
    return name.removeprefix(".") + ".md" * (path.suffix in LISTED)


def page(path: Path, linked: list[Path]) -> str:
    """A listing, or Markdown with its links led to the site. Their targets go into `linked`."""
    text = path.read_text(encoding="utf-8")
    if path.suffix in LISTED:
        return f"# `{path.relative_to(ROOT)}`\n\n````{LISTED[path.suffix]}\n{text}````\n"

    def relink(found: re.Match[str]) -> str:
        target = (path.parent / (found["path"] or "")).resolve()
        if not target.is_file():  # code, or a broken link, which MkDocs reports
            return found[0]
        linked.append(target)
        return Path(os.path.relpath(place(target), Path(place(path)).parent)).as_posix()

    return CODE_OR_LINK.sub(relink, text)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Make the README the home page, and add every file that a page links to."""
    paths = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *DOCS.glob("*.md")]
    done = set()
    while paths:
        path = paths.pop()
        if path in done:
            continue
        done.add(path)
        file = files.get_file_from_path(place(path))
        if file is None:
            outside = InclusionLevel.NOT_IN_NAV
            file = File.generated(config, place(path), abs_src_path=str(path), inclusion=outside)
            files.append(file)
        if file.is_documentation_page():
            file.content_string = page(path, paths)
    return files


class Docstrings(griffe.Extension):
    """Completes what mkdocstrings reads from the source."""

    def on_module_members(self, *, mod: griffe.Module, agent: Any, **_: Any) -> None:
        """Functions made by an assignment, as the iterative methods are, are read at run time."""
        for name, value in getattr(sys.modules.get(mod.path), "__dict__", {}).items():
            read = isinstance(mod.members.get(name), griffe.Function | griffe.Alias)
            if read or not inspect.isfunction(value):
                continue
            own = value.__name__ == name
            text = inspect.getdoc(value) if own else f"Another name for `{value.__name__}`."
            function = griffe.Function(name)
            function.docstring = griffe.Docstring(
                text or "", parent=function, parser="google", parser_options=agent.docstring_options
            )
            for p in inspect.signature(value).parameters.values():
                kind = griffe.ParameterKind[p.kind.name.lower()]
                default = None if p.default is p.empty else repr(p.default)
                function.parameters.add(griffe.Parameter(p.name, kind=kind, default=default))
            mod.set_member(name, function)
            self.on_instance(obj=function)

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        """A page that a docstring names becomes a link."""
        if obj.docstring:
            obj.docstring.value = re.sub(r"docs/([\w-]+\.md)", r"[\1](\1)", obj.docstring.value)
