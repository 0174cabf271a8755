"""Reports old names that are taken from a module which stays, by a way other than its import.

The module may be in another variable or come from another file, or a star import may pass it on.
"""

import ast
from collections.abc import Collection, Iterator

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.importers import words_of
from unilab_migrate.dotted import parent
from unilab_migrate.operations.migration import Migration
from unilab_migrate.operations.move.imports import imported_paths
from unilab_migrate.operations.move.paths import untraced_advice
from unilab_migrate.syntax.nodes import assigned_value, attribute_chain
from unilab_migrate.syntax.python import PythonFragment, python_in


def report_indirect_uses(migration: Migration, names: Collection[str]) -> None:
    """`names` are the last parts of the old paths."""
    for file in migration.project.files:
        is_program = file.editable and file.kind in ("python", "notebook")
        present = sorted(words_of(file.data).intersection(names)) if is_program else []
        with migration.rule.guarding(file):
            for code in python_in(file) if present else ():
                for node, path in _uses(migration, code, present):
                    migration.rule.manual(
                        code, code.span(node)[0], untraced_advice(migration, path)
                    )


def _uses(
    migration: Migration, code: PythonFragment, names: list[str]
) -> Iterator[tuple[ast.AST, str]]:
    tracer, has_star = migration.tracer, "import *" in code.text
    for name in names:
        for node in list(code.near(name)):
            modules: list[str] = []
            value = v.NOTHING
            if isinstance(node, ast.Attribute) and node.attr == name:
                if not _is_followed(migration, code, node):
                    modules, value = tracer.paths(code, node.value), tracer.value(code, node)
            elif isinstance(node, ast.alias) and node.name == name:
                value = tracer.variables.bound(code, node)
            elif isinstance(node, ast.Name) and node.id == name and has_star:
                value = v.NOTHING if code.scopes.bindings(node) else tracer.value(code, node)
            for each in (each for each in value if isinstance(each, v.Imported)):
                module = parent(each.dotted)
                is_old = module in migration.holders and migration.find(each.dotted)
                if is_old and (module in modules or _is_passed_on_by_star(each, name, code)):
                    yield node, each.dotted


def _is_followed(migration: Migration, code: PythonFragment, node: ast.Attribute) -> bool:
    """Whether it starts at a variable that holds one import of the library, or else None."""
    variable, _ = attribute_chain(node)
    held = set()
    for binding in code.scopes.bindings(variable) if isinstance(variable, ast.Name) else ():
        paths = dict(imported_paths(code.parent_of(binding) or binding))
        if isinstance(binding, ast.alias) and binding in paths:
            held.add(paths[binding].partition(".")[0] in migration.stems)
        elif getattr(assigned_value(code, binding), "value", binding) is not None:
            held.add(False)
    return held == {True}


def _is_passed_on_by_star(found: v.Imported, name: str, user: PythonFragment) -> bool:
    """A star import's own file is told where it moves."""
    home = found.importer
    if home is user or not isinstance(home, PythonFragment):
        return False
    has_star = f"from {parent(found.dotted)} import *" in home.text
    return has_star and not home.scopes.bound_in(home.scopes.module, name)
