"""What the parts of the rule share during one run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from unilab_migrate.dotted import leaf
from unilab_migrate.migrations.rl_imports.symbols import Symbols
from unilab_migrate.names import NEW_PACKAGE, OLD_PACKAGE, Name, NameMap, name_map, public_names

if TYPE_CHECKING:
    from unilab_migrate.engine.rule import Edit, Rule
    from unilab_migrate.migrations.rl_imports.evidence import Layout
    from unilab_migrate.migrations.rl_imports.prefixes import Prefixes
    from unilab_migrate.migrations.rl_imports.target import Simulator
    from unilab_migrate.syntax.fragment import Fragment

_WRAPPER = "uni_rl.algos.rsl_rl.RslRlVecEnvWrapper"
_UPSTREAM_ADAPTER = (
    "upstream's RslRlVecEnvAdapter takes no NumPy envs and gives no final observation, so "
    "time-outs bootstrap differently. Check that the env returns tensors, and compare a run."
)


class Migration:
    def __init__(self, rule: Rule, target: str, layout: Layout, simulator: Simulator) -> None:
        self.rule, self.project, self.layout = rule, rule.project, layout
        self.symbols = Symbols(rule.project, layout)
        self.target, self.simulator = target, simulator
        #: Where this run moves each old name, outside docs.
        self.moved: dict[str, list[tuple[Fragment, int]]] = {}
        self.has_moved_code = False
        #: Findings that hold only if the project builds an off-policy runner itself.
        self.rejected_by_builders: list[tuple[Fragment, int, str]] = []
        #: The places that will still need `unilab-rl` afterwards.
        self.remaining: list[str] = []
        #: The last release of each name that is among them.
        self.last_releases: set[str] = set()
        #: Each `"uni_rl"` that is given to `find_spec`, with its span.
        self.guards: list[tuple[Fragment, int, int]] = []
        self.first_edit: tuple[Fragment, int] | None = None
        #: The new spelling of each name that this run moves and that changed.
        self.renamed: dict[str, str] = {}
        #: The fragments that named them, with the old spelling.
        self.arrivals: set[tuple[Fragment, str]] = set()
        #: Those that some module had imported, and keeps no alias for.
        self.unbound: set[str] = set()

    @cached_property
    def names(self) -> NameMap:
        return name_map(self.target)

    @cached_property
    def moves_unilab_rl(self) -> bool:
        """Whether the names that upstream 1.3 has in `unilab.rl` move. Beside it, they stay."""
        return self.target != "beside" and not self.layout.owns_unilab_rl

    @cached_property
    def prefixes(self) -> Prefixes:
        from unilab_migrate.migrations.rl_imports.prefixes import Prefixes

        return Prefixes(self)

    def find(self, path: str) -> Name | None:
        """The old module or name that `path` starts with, unless that is the project's own."""
        if path.startswith(OLD_PACKAGE) or (path.startswith(NEW_PACKAGE) and self.moves_unilab_rl):
            return self.names.find(path)
        return None

    def edit(self, fragment: Fragment, offset: int, message: str, *edits: Edit) -> bool:
        done = self.rule.edit(fragment, offset, message, *edits)
        if done and not self.first_edit:
            self.first_edit = fragment, offset
        self.has_moved_code |= done and not fragment.in_docs
        return done

    def move(self, fragment: Fragment, offset: int, message: str, *edits: Edit) -> None:
        """Rewrite a use of the old package, which stays in use if that is not possible."""
        if not self.edit(fragment, offset, message, *edits):
            self.remains(fragment, offset)

    def leave(
        self, fragment: Fragment, offset: int, message: str, name: Name | None = None
    ) -> None:
        """Report a use of the old package that stays. In prose it breaks nothing."""
        report = self.rule.note if fragment.language == "inline" else self.rule.manual
        report(fragment, offset, message)
        if name is None or name.old.startswith(OLD_PACKAGE):
            self.remains(fragment, offset, name)

    def remains(self, fragment: Fragment, offset: int, name: Name | None = None) -> None:
        if fragment.in_docs or OLD_PACKAGE not in fragment.text:
            return
        self.remaining.append(f"{fragment.file.name}:{fragment.position(offset)[0]}")
        if name and name.origin in public_names():
            self.last_releases.add(public_names()[name.origin]["last_release"])

    def arrived(self, fragment: Fragment, offset: int, name: Name) -> None:
        """Remember a name that moved, and ask for a look if it no longer behaves the same."""
        old, new = leaf(name.old), leaf(name.new or name.old)
        is_live = fragment.file.editable and not (fragment.in_docs or fragment.skipped(offset))
        if is_live:
            self.moved.setdefault(name.origin, []).append((fragment, offset))
        if is_live and old != new and not name.is_module:
            self.renamed[old] = new
            self.arrivals.add((fragment, old))
        if name.origin == _WRAPPER and self.target == "upstream" and not fragment.in_docs:
            self.rule.manual(fragment, offset, _UPSTREAM_ADAPTER)

    def rejects_setting(self, fragment: Fragment, offset: int, message: str) -> None:
        """Report a setting that is gone. Beside the simulators, their scripts still take it."""
        if self.target == "beside":
            self.rejected_by_builders.append((fragment, offset, message))
        else:
            self.rule.manual(fragment, offset, message)

    @contextmanager
    def guarding(self, fragment: Fragment) -> Iterator[None]:
        """A file that fails keeps its old imports, and so needs the old package."""
        with self.rule.guarding(fragment.file):
            yield
        if fragment.file in self.rule.failures:
            self.remains(fragment, 0)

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
