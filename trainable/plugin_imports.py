"""Static discovery of the user's own modules that a plug-in imports."""

import ast
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

BMCOUNT_PACKAGES = ("analysis", "configs", "study", "trainable")
LIBRARY_DIRECTORIES = {"site-packages", "dist-packages"}


def find_imported_files(code: str, own_package: str | None = None) -> dict[str, Path]:
    """Return the file of each module that `code` imports, directly or not, also inside functions. Nothing is imported.

    The standard library, bmcount and installed libraries are omitted, except for the package `own_package`.
    """
    files: dict[str, Path] = {}
    pending_names, visited_names = list(_iter_imported_names(code, package="")), set()
    while pending_names:
        if (name := pending_names.pop()) in visited_names:
            continue
        visited_names.add(name)
        parent = name.rpartition(".")[0]
        if parent:
            pending_names.append(parent)
        if path := _find_source_file(name, own_package):
            files[name] = path
            pending_names += _iter_imported_names(path.read_bytes(), name if path.stem == "__init__" else parent)
    return dict(sorted(files.items()))


def _iter_imported_names(code: str | bytes, package: str) -> Iterator[str]:
    """Yield absolute names. For `from a import b` they are both `a` and `a.b`, which need not be a module."""
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package.split(".") if package else ()):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _find_source_file(name: str, own_package: str | None) -> Path | None:
    top_level, *submodules = name.split(".")
    if top_level in sys.stdlib_module_names or top_level in (*BMCOUNT_PACKAGES, "__main__"):
        return None
    spec = find_spec(top_level)
    for submodule in submodules:  # `find_spec` would import the parent packages
        locations = list(spec.submodule_search_locations or ()) if spec else []
        spec = PathFinder.find_spec(submodule, locations) if locations else None
    if not spec or not spec.origin or (path := Path(spec.origin)).suffix != ".py":
        return None
    return path if top_level == own_package or LIBRARY_DIRECTORIES.isdisjoint(path.parts) else None
