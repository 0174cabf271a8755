"""The name map against the library that it describes, and every name through the codemod."""

import ast
import inspect
import pkgutil
from collections import Counter
from pathlib import Path

import pytest

import unilab
from tests.migrate.support import migrate
from tools.name_map import page, targets
from unilab_migrate import names

ROWS = names.public_names()
HOMES = sorted({row["here"] for row in ROWS.values()} - {"-"})


def test_the_table_holds_every_public_name_of_the_old_releases():
    public = [old for old in ROWS if old.startswith("uni_rl.") and "._" not in old]
    assert len(public) == 338


def test_every_home_imports():
    assert [home for home in HOMES if targets.load(home) is targets.ABSENT] == []


def names_bound_by(node):
    return getattr(node, "name", "") or ast.unparse(getattr(node, "target", 0) or node.targets[0])


def test_every_home_has_one_definition():
    defined = Counter(
        name.strip("()")
        for path in Path(unilab.__file__).parent.rglob("*.py")
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Assign | ast.AnnAssign)
        for name in names_bound_by(node).split(", ")
    )
    expected = Counter(names.leaf(home) for home in HOMES)
    assert {name: defined[name] for name in expected} == dict(expected)


def test_functions_are_defined_where_a_migrated_patch_looks():
    functions = {home: targets.load(home) for home in HOMES}
    elsewhere = [
        home
        for home, value in functions.items()
        if inspect.isfunction(value) and value.__module__ != names.parent(home)
    ]
    assert elsewhere == []


def test_a_star_import_of_a_module_that_moved_whole_gives_its_names():
    table = names.name_map()
    whole = [module for module in table.modules if table.moved_whole(module)]
    assert whole
    for module in whole:
        namespace = {}
        exec(f"from {table.module_homes(module)[0]} import *", namespace)
        assert set(table.defined_in(module)) <= set(namespace), module


def test_what_the_codemod_knows_of_this_library_is_current():
    hint = "run `python -m tools.name_map target here`, and read what changed"
    assert targets.compare("here") == names.read_derived("here"), hint


def test_the_docs_page_is_current():
    hint = "run `python -m tools.name_map page`"
    assert page.PAGE.read_text(encoding="utf-8") == page.render(), hint


@pytest.mark.parametrize("target", names.TARGETS)
@pytest.mark.parametrize("shape", ["from", "attribute", "string"])
def test_every_name_lands_on_its_home_or_is_reported(shape, target, tmp_path):
    def program(path):
        module, name = path.rsplit(".", 1)
        return {
            "from": f"from {module} import {name}\nuse({name})\n",
            "attribute": f"import {module}\nuse({path})\n",
            "string": f"use('{module}:{name}')\n",
        }[shape]

    olds = {f"n{index}.py": old for index, old in enumerate(ROWS)}
    outcome = migrate(tmp_path, {f: program(old) for f, old in olds.items()}, "--target", target)

    reported = {finding["path"] for finding in outcome.findings if finding["kind"] == "manual"}
    for file, old in olds.items():
        home = ROWS[old][target]
        differs = target == "upstream" and old.endswith(".RslRlVecEnvWrapper")
        assert outcome.files[file] == program(old if home == "-" else home)
        assert (file in reported) == (home == "-" or differs), old


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("uni_rl.ipc:ReplayBuffer", "unilab.rl.runtime.ipc.replay_buffer:ReplayBuffer"),
        ("uni_rl.offpolicy.runtime", "unilab.rl.runtime.offpolicy.resolution"),
        (
            "uni_rl.algos.fast_sac.learner:FastSACLearner._alpha_loss_tensor",
            "unilab.rl.algos.sac.learner:SACLearner._alpha_loss",
        ),
        ("unilab.rl.RslRlVecEnvAdapter", "unilab.rl.adapters.rsl_rl.vec_env.RslRlVecEnvAdapter"),
        ("uni_rl.algos.hora.ppo:HoraPPO", None),
        ("uni_rl.algos.of_a_fork:Learner", None),
        ("uni_rl.algos.rsl_rl.RslRlVecEnvWrapper._resolve_done", None),
    ],
)
def test_resolve(path, expected):
    assert names.resolve(path) == expected
    assert path.partition(":")[0] in names.describe(path)


@pytest.mark.parametrize(
    "path",
    ["uni_rlhf.x", "pkg.uni_rl.ipc", "unilab.rl", "unilab.rl.algos.sac", "uni_rl is old", ""],
)
def test_other_text_resolves_to_itself(path):
    assert names.resolve(path) == path
    assert names.describe(path) is None


def test_private_names_follow_each_target():
    path = "uni_rl.algos.appo.runner._sync_resume_target_actor"
    assert (
        names.resolve(path, "upstream") == "unilab.rl.algos.appo.runner._sync_resume_target_actor"
    )
    assert names.resolve("uni_rl.algos.hora.ppo._no_such_helper", "upstream") is None


def test_advice_names_only_what_exists():
    for row in names.read_table("advice"):
        assert names.name_map().is_known(names.name_map().find(row["old"])), row
        for word in row["advice"].replace(",", " ").split():
            if word.startswith("unilab."):
                pkgutil.resolve_name(word.rstrip(":"))
