"""A moved setting is reported where code uses it on a section that was copied or handed on."""

import pytest

from tests.migrate.support import migrate_by

RULES = 'name = "lib"\nmove_setting = [{ old = "trainer.gpus", new = "trainer.devices" }]'
MAIN = "import hydra\nfrom other import *\n@hydra.main()\ndef main(cfg):\n    "


def reported(tmp_path, body, other="", more=""):
    """The lines with a finding. No code is edited."""
    files = {"train.py": MAIN + body.replace("\n", "\n    "), "other.py": other}
    config = {"config.yaml": "trainer:\n  gpus: 4\n  epochs: 2\n" + more}
    outcome = migrate_by(RULES, tmp_path, files | config)
    assert {name: outcome.files[name] for name in files} == files
    asked = (each for each in outcome.findings if each["kind"] == "manual")
    return [files[f["path"].rpartition("/")[2]].split("\n")[f["line"] - 1].strip() for f in asked]


@pytest.mark.parametrize(
    "copy",
    [
        "OmegaConf.to_container(cfg.trainer, resolve=True)",
        "OmegaConf.merge(defaults, cfg.trainer)",
        "dict(cfg['trainer'])",
        "{**cfg.trainer}",
        "copy.deepcopy(cfg.trainer)",
        "cfg.trainer.copy()",
        "cfg.trainer if cfg.quick else cfg.other",
        "SimpleNamespace(**cfg.trainer)",
        "{k: v for k, v in cfg.trainer.items()}",
    ],
)
@pytest.mark.parametrize("use", ["t.gpus", "t.get('gpus', 0)", "'gpus' in t", "t['gpus'] = 1"])
def test_a_use_on_a_copy_is_reported(copy, use, tmp_path):
    assert reported(tmp_path, f"t = {copy}\n{use}") == [use]


@pytest.mark.parametrize(
    "line",
    [
        "instantiate(cfg.trainer, gpus=2)",
        "OmegaConf.merge(cfg.trainer, {'gpus': 2})",
        "cfg.trainer.update(gpus=2)",
        "t = {**cfg.trainer, 'gpus': 2}",
        "for key in ['gpus', 'epochs']: print(cfg.trainer[key])",
    ],
)
def test_a_key_that_meets_the_section_is_reported(line, tmp_path):
    assert reported(tmp_path, line) == [line]


@pytest.mark.parametrize(
    ("call", "other"),
    [
        ("run(cfg.trainer)", "def run(t):\n    return t.gpus"),
        ("run(**cfg.trainer)", "def run(gpus=0, **rest): ..."),
        ("run(**cfg.trainer)", "def run(**rest):\n    return rest.get('gpus')"),
        ("Run(**cfg.trainer)", "class Run:\n    def __init__(self, gpus=0, **rest): ..."),
        ("Run(**cfg.trainer)", "@dataclass\nclass Run:\n    gpus: int = 0"),
        (
            "Run(cfg.trainer)",
            "class Run:\n    def __init__(self, t): self.t = t\n    def go(self): self.t.gpus",
        ),
        (
            "Run(cfg.trainer)",
            "@dataclass\nclass Run:\n    t: object\n    def go(self): self.t.gpus",
        ),
        ("partial(run, 1, t=cfg.trainer)", "def run(n, t):\n    return t.gpus"),
        ("partial(run, 1, cfg.trainer)", "def run(n, t):\n    return t.gpus"),
        (
            "Run(cfg)",
            "class Run:\n    @property\n    def t(self): return self.cfg.trainer\n"
            "    def go(self): self.t.gpus",
        ),
    ],
)
def test_a_use_in_what_takes_the_section_is_reported(call, other, tmp_path):
    assert reported(tmp_path, call, other) == [other.split("\n")[-1].strip()]


@pytest.mark.parametrize(
    "body",
    [
        "run(cfg.cluster)",
        "run(cfg.trainer.node)",
        "launch(cfg.trainer, gpus=2)",
        "t = dict(cfg.trainer)\nt['node'].gpus",
    ],
)
def test_a_namesake_is_not_reported(body, tmp_path):
    assert reported(tmp_path, body, "def run(t):\n    return t.gpus") == []


@pytest.mark.parametrize(
    ("more", "other"),
    [
        ("  _target_: other.Run", "class Run:\n    def __init__(self, gpus=0, **rest): ..."),
        ("  _target_: other.run", "def run(**given):\n    return given['gpus']"),
        ("model:\n  t: ${trainer}", "class Model:\n    def __init__(self, t): t.get('gpus')"),
        ("", "cfg = OmegaConf.create('t: ${trainer}')\ncfg.t.get('gpus')"),
        ("model:\n  t: ${trainer}", "def run(cfg):\n    return cfg.model.t.get('gpus')"),
    ],
)
def test_a_use_in_what_the_config_hands_the_section_to_is_reported(more, other, tmp_path):
    assert reported(tmp_path, "pass", other, more) == [other.split("\n")[-1].strip()]


@pytest.mark.parametrize(
    "call", ["work.remote(cfg.trainer)", "pool.submit(work, t=cfg.trainer)", "x.work(cfg.trainer)"]
)
def test_a_use_in_a_callee_that_only_fits_by_name_is_reported(call, tmp_path):
    assert reported(tmp_path, f"{call}\ndef work(t):\n    t.gpus") == ["t.gpus"]


def test_each_of_many_copies_is_followed(tmp_path):
    lines = [f"dict(cfg.trainer).get('gpus', {number})" for number in range(600)]

    assert reported(tmp_path, "\n".join(lines)) == lines


@pytest.mark.parametrize(
    "call",
    [
        "Thread(target=run, args=(0, cfg.trainer))",
        "Process(target=run, kwargs={'t': cfg.trainer})",
        "mp.spawn(run, args=(cfg.trainer,), nprocs=2)",
        "pool.submit(run, 0, cfg.trainer)",
        "pool.starmap(run, [(n, cfg.trainer) for n in range(2)])",
        "t = dict(cfg.trainer)\nloop.run_in_executor(None, run, 0, t)",
    ],
)
def test_a_use_in_a_function_that_a_library_runs_with_the_section_is_reported(call, tmp_path):
    other = "def run(rank, t):\n    inner(t)\ndef inner(section):\n    section.gpus"

    assert reported(tmp_path, call, other) == ["section.gpus"]


def test_a_section_with_too_many_uses_to_follow_is_reported_where_it_is_taken(tmp_path):
    body = "t = dict(cfg.trainer)\n" + "print(t)\n" * 600 + "run(t)"

    assert reported(tmp_path, body, "def run(t):\n    t.gpus") == ["t = dict(cfg.trainer)"]


def test_an_attribute_that_only_shares_its_name_is_not_reported_for_its_many_uses(tmp_path):
    body = "t = job.trainer\n" + "print(t)\n" * 600

    assert reported(tmp_path, body, "def run(t):\n    t.gpus") == []


@pytest.mark.parametrize(
    "line",
    [
        "OmegaConf.merge(cfg.trainer, extra)",
        "cfg.trainer.merge_with(OmegaConf.create(extra))",
        "cfg.trainer = extra",
        "for layer in layers:\n    extra = OmegaConf.merge(extra, layer)\ncfg.trainer = extra",
        "OmegaConf.update(cfg, 'trainer', extra)",
        "run({'trainer': extra})",
        "run(dict(trainer=extra))",
        "store.store(group='trainer', name='big', node=extra)",
    ],
)
def test_a_key_of_a_dict_that_becomes_the_section_is_reported(line, tmp_path):
    body = f"extra = {{'gpus': 2}}\ncluster = {{'gpus': 8}}\nrun(cluster=cluster)\n{line}"

    assert reported(tmp_path, body) == ["extra = {'gpus': 2}"]


@pytest.mark.parametrize(
    "other",
    [
        "class Big(lib.TrainerConfig):\n    gpus: int = 8",
        "class Config:\n    trainer: Training\nclass Training:\n    gpus: int = 8",
        "store.store(group='trainer', node=lib.Options(gpus=8))",
        "def run(cfg):\n    cfg.trainer.merge_with_dotlist(['gpus=8'])",
        "def run(**given):\n    return [f'trainer.{k}={v}' for k, v in given.items()]\nrun(gpus=8)",
        "for part in ('trainer', 'tester'):\n    run([f'{part}.gpus=8'])",
        "print('it has {c.trainer.gpus} of them'.format(c=cfg))",
    ],
)
def test_code_that_spells_the_key_apart_from_its_section_is_reported(other, tmp_path):
    assert reported(tmp_path, "pass", other) == [other.split("\n")[-1].strip()]
