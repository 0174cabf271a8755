"""Old names that a project reaches at run time: by a factory, a prefix, a string or a config."""

import pytest

from tests.migrate.support import migrate
from unilab_migrate.engine.configs import MAX_CONFIG_BYTES, MAX_CONFIGS_IN_FOLDER

LEARNER = "from uni_rl.algos.fast_sac.learner import FastSACLearner\n"
HOOK = "def _actor_loss_tensors(self): ..."
CALLS_HOOK = "def run(self): self._actor_loss_tensors()"
OLD_PPO = "uni_rl.algos.rsl_rl_ppo:FinalObservationAwarePPO"
NEW_PPO = "unilab.rl.adapters.rsl_rl.bootstrap:FinalObservationAwarePPO"
CONFIG = f'{{"algorithm": {{"class_name": "{OLD_PPO}"}}}}\n'


def asked(outcome):
    return [f"{f['path']}:{f['line']}" for f in outcome.findings if f["kind"] == "manual"]


@pytest.mark.parametrize(
    ("code", "line"),
    [
        (f"def make(base):\n class L(base):\n  {HOOK}", 3),
        (f"def make(base):\n class L(base):\n  {HOOK}\n  {CALLS_HOOK}", 3),
        (f"class A(BASES['sac']): ...\nclass B(A):\n {HOOK}\n {CALLS_HOOK}", 3),
        (f"class Mixin:\n {HOOK}", 2),
        (f"class Mixin:\n {HOOK}\n {CALLS_HOOK}\ntype('L', (Mixin, base), {{}})", 2),
        (f"from elsewhere import Base\nclass L(Base):\n {HOOK}", 3),
        ("type('L', (base,), dict(_actor_loss_tensors=f))", 1),
        ("patch('own.Learner._actor_loss_tensors')", 1),
        ("patch(f'{MODULE}.Learner.dp_initial_sync_tensors')", 1),
        (f"import torch\nclass Own(torch.nn.Module):\n {HOOK}\n {CALLS_HOOK}", None),
        (f"class Own(object):\n {HOOK}\n {CALLS_HOOK}\nclass B(Own):\n {HOOK}", None),
        ("patch('uni_rl.algos.fast_sac.learner.FastSACLearner._actor_loss_tensors')", None),
    ],
)
def test_a_hook_whose_class_does_not_show_is_asked_about(code, line, tmp_path):
    outcome = migrate(tmp_path, {"a.py": LEARNER, "b.py": f"{code}\n"})
    assert asked(outcome) == ([f"b.py:{line}"] if line else [])


def test_a_patch_of_the_initial_sync_is_asked_about_whatever_the_class(tmp_path):
    files = {
        "a.py": "class Own:\n def dp_initial_sync_tensors(self): ...\n",
        "b.py": "patch('a.Own.dp_initial_sync_tensors')\n",
    }
    assert asked(migrate(tmp_path, files)) == ["b.py:1"]


@pytest.mark.parametrize(("base", "places"), [("base", ["a.py:4"]), ("object", [])])
def test_a_factory_that_overrides_a_method_that_is_gone_is_asked_about(base, places, tmp_path):
    code = (
        "from uni_rl.algos.rsl_rl import RslRlVecEnvWrapper\n"
        f"def make(base):\n class W({base}):\n  def _resolve_done(self, state): ...\n"
    )
    assert asked(migrate(tmp_path, {"a.py": code})) == places


@pytest.mark.parametrize(
    "files",
    [
        {"c.yaml": "pkg: uni_rl.algos\n_target_: ${pkg}.fast_sac.learner.FastSACLearner\n"},
        {"c.yaml": "pkg: uni_rl\n_target_: ${pkg}.algos.fast_sac.learner.FastSACLearner\n"},
        {"c.yaml": "pkg: uni_rl.algos\n", "d.yaml": "_target_: ${lib.pkg}.${algo}.Learner\n"},
        {"c.yaml": "pkg: uni_rl.algos\n", "a.py": "load(f'{cfg.pkg}.{name}')\n"},
        {"c.yaml": "all: [x, uni_rl.algos]\n", "a.py": "load(each + '.fast_sac.learner')\n"},
        {"r.sh": 'PKG=uni_rl.algos\npython -m "$PKG".$ALGO\n'},
        {"r.sh": "A=uni_rl.algos\nB=$A\npython t.py cls=${B}.rsl_rl_ppo:PPO\n"},
        {"r.sh": "for p in uni_rl.algos; do python -m $p.$ALGO; done\n"},
        {"Makefile": "PKG ?= uni_rl.ipc\nrun:\n\tpython -m $(PKG).dp_launcher\n"},
        {"pyproject.toml": '[tool.x]\npkg = "uni_rl.algos"\ncls = "{pkg}.fast_sac.learner"\n'},
        {"a.py": "PKG = 'uni_rl.algos'\n", "b.py": "from a import PKG\nload(f'{PKG}.{name}')\n"},
    ],
)
def test_a_path_that_something_adds_to_stays_and_keeps_the_requirement(files, tmp_path):
    outcome = migrate(tmp_path, {**files, "requirements.txt": "unilab-rl\n"})

    assert outcome.files == {**files, "requirements.txt": "unilab==1.4.0+rl\nunilab-rl\n"}
    assert ["put together at run time" in text for text in outcome.messages("manual")] == [True]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("name: uni_rl.ipc\nfile: ${name}.yaml\n", "name: unilab.rl.runtime.ipc\n"),
        ("m: uni_rl.ipc.dp_sync\nc: ${m}.${cls}\n", "m: unilab.rl.runtime."),
        ("name: uni_rl\nrun: ${name}.${seed}\n", "name: uni_rl\n"),
    ],
)
def test_a_path_that_nothing_breaks_is_not_asked_about(before, after, tmp_path):
    outcome = migrate(tmp_path, {"c.yaml": before, "a.py": "key = f'{name}.weight'\n"})
    assert outcome.files["c.yaml"].startswith(after)
    assert outcome.exit_code == 0


@pytest.mark.parametrize(
    ("name", "text", "is_asked"),
    [
        ("c.yaml", "class_name: FastSACLearner", True),
        ("c.yaml", "- 'FastSACLearner'  # the default", True),
        ("c.json", '{"class_name": "FastSACLearner"}', True),
        ("r.sh", "python a.py algo.class_name=FastSACLearner seed=1", True),
        ("r.sh", "python a.py --learner FastSACLearner", True),
        ("b.py", "class_name = 'FastSACLearner'", True),
        ("b.py", "run(['a.py', 'algo.class_name=FastSACLearner'])", True),
        ("b.py", "def test(m, patch): patch.setattr(m, 'FastSACLearner', Fake)", True),
        ("b.py", "patch(f'{MODULE}.FastSACLearner')", True),
        ("b.py", "class_name = 'FastSACLearner'  # unilab-migrate: skip", False),
        ("b.py", "'FastSACLearner'", False),
        ("b.py", "print('now training: FastSACLearner')", False),
        ("b.py", "load('other.library.FastSACLearner'), load('MyFastSACLearner')", False),
        ("b.py", "from other import FastSACLearner; NAME = 'FastSACLearner'", False),
        ("b.py", "import other; getattr(other, 'FastSACLearner')", False),
        ("c.yaml", "about: trains a FastSACLearner  # class_name: FastSACLearner", False),
        ("c.yaml", "class_name: FinalObservationAwarePPO", False),
        ("README.md", "`FastSACLearner`", False),
        ("logs/run_config.json", '{"class_name": "FastSACLearner"}', False),
    ],
)
def test_a_bare_old_name_is_asked_about(name, text, is_asked, tmp_path):
    outcome = migrate(tmp_path, {"a.py": f"{LEARNER}eval(cfg.class_name)\n", name: f"{text}\n"})

    assert asked(outcome) == [f"{name}:1"] * is_asked
    assert outcome.files[name] == f"{text}\n"


@pytest.mark.parametrize(
    ("code", "is_asked"),
    [
        (f"{LEARNER}BY_NAME = {{c.__name__: c for c in [FastSACLearner]}}", True),
        (f"{LEARNER[:-1]} as Learner\nif type(x).__name__ == cfg.name: ...", True),
        (f"{LEARNER[:-1]} as Learner\neval(cfg.name)", False),
        (f"{LEARNER}print(f'{{FastSACLearner.__name__}}')", False),
        ("from uni_rl.ipc import ReplayBuffer\neval(cfg.name)", False),
    ],
)
def test_a_bare_old_name_matters_only_if_code_goes_by_names(code, is_asked, tmp_path):
    outcome = migrate(tmp_path, {"a.py": f"{code}\n", "c.yaml": "name: FastSACLearner\n"})
    assert asked(outcome) == ["c.yaml:1"] * is_asked


@pytest.mark.parametrize("name", ["job.pbs", "job.lsf", "run.env", ".env.local", "justfile"])
def test_job_scripts_env_files_and_justfiles_are_rewritten(name, tmp_path):
    outcome = migrate(tmp_path, {name: f"CLASS={OLD_PPO}\n"})
    assert (outcome.files[name], outcome.exit_code) == (f"CLASS={NEW_PPO}\n", 0)


@pytest.mark.parametrize("name", ["justfile", "image.def"])
def test_an_install_in_plain_text_is_reported(name, tmp_path):
    files = {"a.py": LEARNER, name: "install:\n    pip install unilab-rl==1.2.0\n"}
    assert asked(migrate(tmp_path, files)) == [f"{name}:2"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("ppo.json", CONFIG),
        ("conf/run/ppo.json", CONFIG),
        ("ppo.toml", f'class_name = "{OLD_PPO}"\n'),
        ("ppo.ini", f"class_name = {OLD_PPO}\n"),
        ("templates/report.txt", f"class_name = {OLD_PPO}\n"),
    ],
)
def test_a_hand_written_config_is_reported_and_keeps_the_requirement(name, text, tmp_path):
    outcome = migrate(tmp_path, {name: text, "requirements.txt": "unilab-rl\n"})

    assert outcome.files == {name: text, "requirements.txt": "unilab==1.4.0+rl\nunilab-rl\n"}
    assert [NEW_PPO in message for message in outcome.messages("manual")] == [True]
    assert asked(migrate(tmp_path, outcome.files, "--check")) == [f"{name}:1"]


def test_many_text_files_do_not_hide_the_config_beside_them(tmp_path):
    labels = {f"{n}.txt": "0 0.5 0.5\n" for n in range(MAX_CONFIGS_IN_FOLDER + 1)}
    assert asked(migrate(tmp_path, {**labels, "ppo.json": CONFIG})) == ["ppo.json:1"]


PASSED_OVER = {
    "run config": {"baseline/run_config.json": CONFIG},
    "beside a checkpoint": {"go2/agent.json": CONFIG, "go2/model_100.pt": ""},
    "in a log folder": {"logs/go2/conf/agent.json": CONFIG},
    "in a dated folder": {"go2/2026-09-16_10-00/agent.json": CONFIG},
    "with versions": {"baseline.json": f'{{"packages": {{"unilab-rl": "1.2"}}, {CONFIG[1:]}'},
    "ignored": {"local.json": CONFIG, ".gitignore": "local.json\n"},
    "excluded": {"old/ppo.json": CONFIG},
    "large": {"data.json": CONFIG + " " * MAX_CONFIG_BYTES},
    "one of many": {f"data/{n}.json": CONFIG for n in range(MAX_CONFIGS_IN_FOLDER + 1)},
    "prose": {"about.json": '{"about": "built on uni_rl.ipc at first", "name": "uni_rl"}\n'},
}


@pytest.mark.parametrize("files", PASSED_OVER.values(), ids=PASSED_OVER)
def test_records_and_data_are_passed_over(files, tmp_path):
    outcome = migrate(tmp_path, {**files, "requirements.txt": "unilab-rl\n"}, "--exclude", "old")

    assert outcome.files == {**files, "requirements.txt": "unilab==1.4.0+rl\n"}
    assert outcome.exit_code == 0


RUNNER = "uni_rl.algos.appo.runner"


@pytest.mark.parametrize(
    "patch",
    [
        "runner.TensorRolloutStagingPool = fake",
        "mock.patch.object(runner, 'TensorRolloutStagingPool', fake).start()",
        f"mock.patch('{RUNNER}.TensorRolloutStagingPool', fake).start()",
    ],
)
def test_a_read_through_a_module_sees_the_files_own_patch(patch, tmp_path, monkeypatch):
    from unilab.rl.algos.appo import runner

    # To undo the patch.
    monkeypatch.setattr(runner, "TensorRolloutStagingPool", runner.TensorRolloutStagingPool)
    code = f"from unittest import mock\nimport {RUNNER} as runner\n{patch}\n"
    outcome = migrate(tmp_path, {"a.py": f"{code}seen = runner.TensorRolloutStagingPool\n"})
    variables = {"fake": object()}
    exec(outcome.files["a.py"], variables)
    variables["mock"].patch.stopall()
    assert variables["seen"] is variables["fake"]


@pytest.mark.parametrize(
    ("code", "places"),
    [
        ("TARGET = 'PATH'\nmock.patch(TARGET)", ["a.py:1"]),
        ("stub('PATH')\ndef stub(path): return mock.patch(path)", ["a.py:1"]),
        ("for each in ['PATH']: monkeypatch.setattr(each, None)", ["a.py:1"]),
        ("monkeypatch.setattr(a, 'b', {'class_name': 'PATH'})", []),
        ("dispatch(load('PATH'), patches)", []),
        ("load('PATH')", []),
    ],
)
def test_a_patch_that_would_miss_is_reported_however_its_path_gets_there(code, places, tmp_path):
    code = code.replace("PATH", f"{RUNNER}.APPOLearner")
    assert asked(migrate(tmp_path, {"a.py": f"{code}\n"})) == places


@pytest.mark.parametrize(
    ("code", "is_reported"),
    [
        ("M = 'RUNNER'; patch(f'{M}.APPOLearner')", True),
        ("M = 'RUNNER'; patch(f'{M}.TensorRolloutStagingPool')", False),
        ("M = 'RUNNER'; patch(f'{M}.apply_training_seed')", True),
        ("M = 'uni_rl.algos.rsl_rl_ppo'; patch(M + '.FinalObservationAwarePPO')", False),
        ("M = 'uni_rl.offpolicy.runtime'; log(M, 'time', self._count)", False),
        ("M = 'uni_rl.algos.appo.learner'; patch.multiple(M, **{'_grad_norm': f})", True),
        ("import RUNNER as r; patch(f'{r.__name__}.APPOLearner')", True),
        ("import RUNNER as r; print(r.__name__, 'APPOLearner')", False),
        ("import RUNNER as r; patch.multiple(r, APPOLearner=f)", True),
        ("import RUNNER as r; patch.multiple(r, APPORunner=f)", False),
        ("sys.modules['uni_rl.logging'] = Mock()", True),
        ("monkeypatch.setitem(sys.modules, 'uni_rl.ipc', None)", True),
        ("sys.modules['uni_rl.utils.tensor'] = Mock()", False),
        ("assert 'uni_rl.ipc' not in sys.modules", False),
    ],
)
def test_a_name_that_a_modules_successor_lacks_is_asked_about(code, is_reported, tmp_path):
    outcome = migrate(tmp_path, {"a.py": f"{code.replace('RUNNER', RUNNER)}\n"})
    assert asked(outcome) == ["a.py:1"] * is_reported


@pytest.mark.parametrize(
    ("code", "is_reported"),
    [
        ("from uni_rl.algos.fast_sac import learner; chosen = given or learner", True),
        ("from uni_rl.algos.fast_sac import learner; made = learner and learner.SACActor", False),
        ("from uni_rl.algos.fast_sac import learner; assert given or learner", False),
        ("shared = import_module('uni_rl.algos.fast_sac.learner')", True),
        ("shared = import_module('uni_rl.utils.tensor')", False),
        ("own = import_module('uni_rl.algos.fast_sac.learner')", False),
    ],
)
def test_a_changed_module_that_gets_out_of_sight_is_reported(code, is_reported, tmp_path):
    files = {"a.py": f"{code}\n", "b.py": "from a import shared\n"}
    assert asked(migrate(tmp_path, files)) == ["a.py:1"] * is_reported


@pytest.mark.parametrize(
    ("name", "text", "is_reported"),
    [
        ("a.py", f"os.system('python train.py ppo {OLD_PPO}')", True),
        ("a.py", f"run(f'{{sys.executable}} -m train {{seed}} {OLD_PPO} fast')", True),
        ("a.py", f"print('python train.py is done.\\nIt used {OLD_PPO}')", False),
        ("a.py", f"print('train.py uses {OLD_PPO} by default')", False),
        ("a.py", "session.install('git+https://example.org/unilab_rl.git')", True),
        ("a.py", "session.install('unilab-rl!=1.3.0')", True),
        ("a.py", "HOME = 'https://example.org/unilab_rl'", False),
        ("log.ini", "[logger_rl]\nqualname = uni_rl", True),
        ("pytest.ini", "[pytest]\nfilterwarnings = error:::uni_rl", True),
        ("a.sh", "python train.py hydra.verbose=[lab,uni_rl]", True),
        ("a.sh", "pyinstaller --collect-all uni_rl train.py", True),
        ("a.sh", "python train.py wandb.tags=[lab,uni_rl]", False),
    ],
)
def test_an_old_name_that_a_program_is_given_is_no_prose(name, text, is_reported, tmp_path):
    assert len(asked(migrate(tmp_path, {name: f"{text}\n"}))) == is_reported


@pytest.mark.parametrize(
    ("rest", "is_kept"),
    [
        ("", True),
        ("__all__ = ['FastSACLearner']\nDEFAULT = FastSACLearner\n", True),
        ("DEFAULT = FastSACLearner\n", False),
    ],
)
def test_what_a_package_exports_keeps_its_name(rest, is_kept, tmp_path):
    outcome = migrate(tmp_path, {"lab/__init__.py": LEARNER + rest})
    assert ("import SACLearner as FastSACLearner" in outcome.files["lab/__init__.py"]) == is_kept


@pytest.mark.parametrize(
    ("code", "is_reported"),
    [
        (f"bootstraps = saved['class_name'] == '{OLD_PPO}'", True),
        (f"bootstraps = saved['class_name'] in ('mine:PPO', '{OLD_PPO}')", True),
        (f"assert cfg.class_name == '{OLD_PPO}'", False),
    ],
)
def test_a_class_path_that_decides_a_branch_is_asked_about_once(code, is_reported, tmp_path):
    outcome = migrate(tmp_path, {"a.py": f"{code}\n"})
    assert NEW_PPO in outcome.files["a.py"]
    assert asked(outcome) == ["a.py:1"] * is_reported
    assert asked(migrate(tmp_path, outcome.files)) == []


SAC = "uni_rl.algos.sac"


@pytest.mark.parametrize(
    ("code", "is_reported"),
    [
        (f"import {SAC}.double_buffer as m\nm.DoubleBufferOffPolicyRunner = Mine", True),
        (f"import {SAC}.learner as m\nsetattr(m, 'EmpiricalNormalization', Mine)", True),
        (f"patch('{SAC}.learner.DistributionalQNetwork')", True),
        (f"patch.multiple('{SAC}.learner', DistributionalQNetwork=Mine)", True),
        (f"M = '{SAC}.learner'\npatch(f'{{M}}.DistributionalQNetwork')", True),
        (f"patch('{SAC}.learner.DistributionalQNetwork.forward')", False),
        (f"patch('{SAC}.double_buffer.SACLearner')", False),
        (f"import {SAC}.learner as m\nnetwork = m.DistributionalQNetwork(3, 1)", False),
    ],
)
def test_a_patch_that_the_moved_code_would_bypass_is_reported(code, is_reported, tmp_path):
    messages = migrate(tmp_path, {"a.py": f"{code}\n"}).messages("manual")

    assert ["would miss some of it" in message for message in messages] == [True] * is_reported


def test_a_name_that_star_imports_hand_on_keeps_its_spelling(tmp_path):
    files = {
        "compat.py": LEARNER,
        "common.py": "from compat import *\n",
        "train.py": "from common import FastSACLearner\n",
    }

    assert "SACLearner as FastSACLearner" in migrate(tmp_path, files).files["compat.py"]
