"""Real functions, from packages that Draftline installs. The standard library is left out: the benchmarks edit it."""

import ast
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

PACKAGES = ("celery", "django", "jinja2", "matplotlib", "networkx", "numpy", "pygments", "redis", "rich", "sympy")
_LEFT_OUT = {"tests", "_vendor", "migrations", "commands"}


@dataclass(frozen=True)
class Function:
    name: str
    parameters: list[str]
    summary: str  # its docstring's first paragraph
    source: str


def _functions_in(path: Path) -> Iterator[Function]:
    lines = (text := path.read_text(encoding="utf-8")).split("\n")
    for top in ast.parse(text).body:
        for node in top.body if isinstance(top, ast.ClassDef) else [top]:
            if isinstance(node, ast.FunctionDef) and not node.name.startswith("__"):
                parameters = [each.arg for each in node.args.args if each.arg not in ("self", "cls")]
                summary = (ast.get_docstring(node) or "").partition("\n\n")[0]
                source = textwrap.dedent("\n".join(lines[node.lineno - 1 : node.end_lineno]))
                yield Function(node.name, parameters, summary, source)


def library_functions() -> list[Function]:
    """Those that take an argument and have a docstring, without repeats."""
    folders = [Path(str(distribution(name).locate_file(name))) for name in PACKAGES]
    paths = [
        path
        for folder in folders
        for path in sorted(folder.rglob("*.py"))
        if _LEFT_OUT.isdisjoint(path.relative_to(folder).parts)
    ]
    found = {each.summary: each for path in paths for each in _functions_in(path) if each.parameters}
    return [each for each in found.values() if 40 < len(each.summary) < 330]
