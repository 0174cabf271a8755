"""What is particular to the move from `uni_rl`, as the general operations ask for it."""

import ast
import re

from unilab_migrate.dotted import is_within, leaf, parent
from unilab_migrate.engine.rule import Rule
from unilab_migrate.migrations.rl_imports.target import Layout, Simulator
from unilab_migrate.names import NEW_PACKAGE, OLD_PACKAGE, NameMap, name_map, public_names
from unilab_migrate.operations.migration import Migration
from unilab_migrate.operations.table import Name
from unilab_migrate.syntax.fragment import Fragment
from unilab_migrate.syntax.nodes import called_name
from unilab_migrate.syntax.python import PythonFragment
from unilab_migrate.syntax.source import SourceFile

_WRAPPER = "uni_rl.algos.rsl_rl.RslRlVecEnvWrapper"
_UPSTREAM_ADAPTER = (
    "upstream's RslRlVecEnvAdapter takes no NumPy envs and gives no final observation, so "
    "time-outs bootstrap differently. Check that the env returns tensors, and compare a run."
)
_REMEDIES = {
    "backend_device_binder": "delete it, and bind the simulator's device in the env factory",
    "use_cuda_graph_": "delete it, as a CUDA graph now covers a whole update",
    "devices": "choose them with CUDA_VISIBLE_DEVICES, and give a launcher only world_size",
}
_FAST_SAC = "uni_rl.algos.fast_sac.learner.FastSACLearner"
_ACTOR_HOOK = ("_actor_loss_tensors", "_actor_objective")


class RlMigration(Migration):
    names: NameMap
    library = "unilab"
    stems = (OLD_PACKAGE, NEW_PACKAGE)
    retired = outside = (OLD_PACKAGE,)
    refused_keywords = re.compile(r"backend_device_binder|use_cuda_graph_(?:actor|critic)\w*")

    def __init__(self, rule: Rule, target: str, layout: Layout, simulator: Simulator) -> None:
        super().__init__(rule)
        self.target, self.layout, self.simulator = target, layout, simulator
        self.names = name_map(target)
        #: Whether the names that upstream 1.3 has in `unilab.rl` move. Beside it, they stay.
        self._moves_unilab_rl = target != "beside" and not layout.owns_unilab_rl
        self.holders = ("unilab", NEW_PACKAGE) if self._moves_unilab_rl else ()
        #: Where this run moves each old name, outside docs.
        self.moved: dict[str, list[tuple[Fragment, int]]] = {}
        #: The last release of each name that stays on `unilab-rl`.
        self.last_releases: set[str] = set()
        #: Each `"uni_rl"` that is given to `find_spec`, with its span.
        self.guards: list[tuple[Fragment, int, int]] = []

    @property
    def builds_runner(self) -> bool:
        """Whether the moved code builds an off-policy runner itself."""
        return any(origin.endswith("double_buffer_runner") for origin in self.moved)

    def find(self, path: str) -> Name | None:
        """A name that upstream still offers at its old path does not move."""
        name, stays = self._find(path), self.names.derived.get("stays", {})
        return None if name and leaf(name.old) in stays.get(parent(name.old), ()) else name

    def _find(self, path: str) -> Name | None:
        if path.startswith(OLD_PACKAGE) or (path.startswith(NEW_PACKAGE) and self._moves_unilab_rl):
            return self.names.find(path)
        return None

    def is_new(self, path: str) -> bool:
        """The rest of `unilab` is the simulators', which once held these names too."""
        homes = (home for home in self.names.origins if home)
        return is_within(path, NEW_PACKAGE) or any(is_within(home, path) for home in homes)

    def origins_of(self, path: str, is_frozen: bool) -> tuple[list[str], bool]:
        name = self._find(path)
        new = name.new if name and name.old == path else path
        if name and new != path and path.startswith(OLD_PACKAGE):
            return [name.origin] if new else [], True
        return self.names.origins.get(new, []) if new else [], False

    def is_foreign(self, file: SourceFile) -> bool:
        return self.layout.is_copied(file)

    def check_override(
        self, code: PythonFragment, method: ast.AST, offset: int, origin: str
    ) -> None:
        if (
            origin == _FAST_SAC
            and vars(method)["name"] in _ACTOR_HOOK
            and _has_three_results(method)
        ):
            message = (
                "up to unilab-rl 1.4.0 this hook gave three values. It now gives the loss and the "
                "entropy: drop the third."
            )
            self.rule.manual(code, offset, message)

    def keyword_remedy(self, callable_path: str, keyword: str) -> str | None:
        return next((text for start, text in _REMEDIES.items() if keyword.startswith(start)), None)

    def rename_advice(self, old: str, new: str) -> str:
        return f"if this is a SAC or FlashSAC learner or runner, rename {old} to {new}."

    def remains(self, fragment: Fragment, offset: int, name: Name | None = None) -> bool:
        is_needed = super().remains(fragment, offset, name)
        if is_needed and name and name.origin in public_names():
            self.last_releases.add(public_names()[name.origin]["last_release"])
        return is_needed

    def arrived(self, fragment: Fragment, offset: int, name: Name) -> bool:
        is_live = super().arrived(fragment, offset, name)
        if is_live:
            self.moved.setdefault(name.origin, []).append((fragment, offset))
        if name.origin == _WRAPPER and self.target == "upstream" and not fragment.in_docs:
            self.rule.manual(fragment, offset, _UPSTREAM_ADAPTER)
        return is_live


def _has_three_results(method: ast.AST) -> bool:
    """Whether the actor's hook returns three values, or takes three from the inherited one."""
    for node in ast.walk(method):
        values = node.value if isinstance(node, ast.Return) else None
        if isinstance(node, ast.Assign) and called_name(node.value) in _ACTOR_HOOK:
            values = node.targets[0]
        if isinstance(values, ast.Tuple) and len(values.elts) == 3:
            return True
    return False
