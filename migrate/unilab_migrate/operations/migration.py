"""What the operations share during one run of one rule."""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import cached_property
from typing import TYPE_CHECKING

from unilab_migrate.analysis.python.importers import Importers
from unilab_migrate.dotted import leaf, root
from unilab_migrate.engine.findings import untraced

if TYPE_CHECKING:
    import ast

    from unilab_migrate.analysis.python.tracer import Tracer
    from unilab_migrate.engine.rule import Edit, Rule
    from unilab_migrate.operations.move.prefixes import Prefixes
    from unilab_migrate.operations.table import Name, NameTable
    from unilab_migrate.syntax.fragment import Fragment
    from unilab_migrate.syntax.python import PythonFragment
    from unilab_migrate.syntax.source import SourceFile


_USE_IN_CODE = (
    rb"""(?m)(?:^|[:;])[ \t"]*(?:from +|import +(?:[\w. ]+,)* *)%b\b"""
    rb"""|(?:import_module|__import__|importorskip)\(f?["']%b\b"""
)
_USE_IN_CONFIG = rb"(?m)^[^#\n]*(?:(?<![\w./-])%b\.\w|import %b\b)"


class Migration:
    """A subclass supplies the table and the attributes below, and may override any policy."""

    names: NameTable
    #: What messages call the new library.
    library = "the library"
    #: What every old path starts with.
    stems: tuple[str, ...]
    #: The top-level packages that are gone as a whole.
    retired: tuple[str, ...]
    #: The modules that stay, though names in or below them move.
    holders: Collection[str]
    #: The top-level packages that are never the project's own.
    outside: Collection[str]
    #: The origins to look for even where no file names them, as a factory may make them.
    always_checked: Collection[str] = ()
    #: Whether to trace each spelling of a lost member or keyword. It is far quicker to look only
    #: where the class or function is named, or something that is made from it.
    traces_every_loss = False
    #: Matches the keywords that nothing takes any more, which are reported whatever is called.
    refused_keywords: re.Pattern[str] | None = None

    def __init__(self, rule: Rule) -> None:
        self.rule, self.project = rule, rule.project
        #: The places that will still need the old release afterwards.
        self.remaining: list[str] = []
        self.first_edit: tuple[Fragment, int] | None = None
        self.has_moved_code = False
        #: The new spelling of each name that this run moves and that changed.
        self.renamed: dict[str, str] = {}
        #: The fragments that named them, with the old spelling.
        self.arrivals: set[tuple[Fragment, str]] = set()
        #: Those that some module had imported, and keeps no alias for.
        self.unbound: set[str] = set()

    @cached_property
    def importers(self) -> Importers:
        return Importers(self.project, self.outside, self.is_foreign)

    @cached_property
    def tracer(self) -> Tracer:
        from unilab_migrate.analysis.python.tracer import Tracer
        from unilab_migrate.operations.table_model import TableModel

        return Tracer(self.project, self.importers.modules, TableModel(self))

    @cached_property
    def prefixes(self) -> Prefixes:
        from unilab_migrate.operations.move.prefixes import Prefixes

        return Prefixes(self)

    @cached_property
    def stem_pattern(self) -> str:
        return f"(?:{'|'.join(map(re.escape, self.stems)) or '(?!)'})"

    def find(self, path: str) -> Name | None:
        """The old module or name that `path` starts with."""
        return self.names.find(path)

    def is_new(self, path: str) -> bool:
        """Whether a path leads into what the old names became."""
        raise NotImplementedError

    def origins_of(self, path: str, is_frozen: bool) -> tuple[list[str], bool]:
        """The table's classes or functions at a path, and whether it is their old path."""
        raise NotImplementedError

    def is_foreign(self, file: SourceFile) -> bool:
        """Whether the file belongs to a copy of the library, which is left alone."""
        return False

    def may_move(self, code: Fragment) -> bool:
        """Whether its imports are worth following. Most of a library's users need no move."""
        return True

    def is_certain(self, fragment: Fragment, start: int, path: str) -> bool:
        """Whether a text that is spelled like an old path is one, and no setting or label."""
        return True

    def matters(self, text: str) -> bool:
        return any(stem in text for stem in self.stems)

    def check_override(
        self, code: PythonFragment, method: ast.AST, offset: int, origin: str
    ) -> None:
        """Look at a method of the project's that overrides one of `origin`."""

    def keyword_remedy(self, callable_path: str, keyword: str) -> str | None:
        """What to do about a parameter that is gone, if there is more to say than to delete it."""
        return None

    def member_advice(self, origin: str, member: str) -> str:
        return "stop using it, or write it in a subclass"

    def rename_advice(self, old: str, new: str) -> str:
        """What to say of a renamed member where the object's class is unknown."""
        return f"{untraced(old)}: if it is the member that is now {new}, rename it."

    def edit(self, fragment: Fragment, offset: int, message: str, *edits: Edit) -> bool:
        done = self.rule.edit(fragment, offset, message, *edits)
        if done and not self.first_edit:
            self.first_edit = fragment, offset
        self.has_moved_code |= done and not fragment.in_docs
        return done

    def move(self, fragment: Fragment, offset: int, message: str, *edits: Edit) -> None:
        """Rewrite a use of an old name, which stays in use if that is not possible."""
        if not self.edit(fragment, offset, message, *edits):
            self.remains(fragment, offset)

    def leave(
        self, fragment: Fragment, offset: int, message: str, name: Name | None = None
    ) -> None:
        """Report a use of an old name that stays. In prose it breaks nothing."""
        report = self.rule.note if fragment.language == "inline" else self.rule.manual
        report(fragment, offset, message)
        if name is None or root(name.old) in self.retired:
            self.remains(fragment, offset, name)

    def remains(self, fragment: Fragment, offset: int, name: Name | None = None) -> bool:
        """Record a place that still needs a retired package. Returns whether it is one."""
        if fragment.in_docs or not any(package in fragment.text for package in self.retired):
            return False
        self.remaining.append(f"{fragment.file.name}:{fragment.position(offset)[0]}")
        return True

    @cached_property
    def still_needed(self) -> str | None:
        """A place that may still need a retired package, be it excluded or unread. Ask last."""
        project = self.project
        if self.remaining or not self.retired:
            return next(iter(self.remaining), None)
        package = f"(?:{'|'.join(self.retired)})".encode()
        unread = (file for place in project.unread for file in place.files)
        faulty = (file for file in project.files if file.fault or file in self.rule.failures)
        for file in (*faulty, *project.context, *unread):
            use = _USE_IN_CODE if file.is_program else _USE_IN_CONFIG
            # A file that failed keeps all of its old names, in strings too.
            pattern = package if file in self.rule.failures else use % (package, package)
            if file.may_run and not self.is_foreign(file) and file.may_match(pattern):
                return file.name
        return next((name for name, _ in project.faults), None)

    def arrived(self, fragment: Fragment, offset: int, name: Name) -> bool:
        """Remember a name that moved. Returns whether it is in code that runs."""
        old, new = leaf(name.old), leaf(name.new or name.old)
        is_live = fragment.file.editable and not (fragment.in_docs or fragment.skipped(offset))
        if is_live and old != new and not name.is_module:
            self.renamed[old] = new
            self.arrivals.add((fragment, old))
        return is_live

    def computed_advice(self, path: str) -> str:
        return (
            f"this path into {root(path)} is put together at run time, and names moved one by one. "
            f"Write out the new paths; `unilab-migrate explain {root(path)}.some.name` gives each."
        )

    def split_advice(self, module: str) -> str:
        """Why a module that is used as a whole cannot be followed, and what to do."""
        homes = self.names.module_homes(module)
        if not homes:
            return self.names.advice(module)
        if len(homes) > 1:
            fate = f"was split over {', '.join(homes)}"
        else:
            fate = f"became {homes[0]}, which does not offer all of its names as they were"
        return (
            f"{module} {fate}. Import each name that you need from its new module; "
            f"`unilab-migrate explain {module}.NAME` says which."
        )
