"""What counts as the same training. The real probe watches real optimisers, in this process."""

import contextlib
import csv
import importlib
import itertools
import json
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import nn

from unilab.rl.algos.common import kernels
from unilab.rl.algos.common.optim import FusedAdam, FusedAdamW
from unilab_migrate.engine.errors import UsageError
from unilab_migrate.snapshots import causes
from unilab_migrate.snapshots.comparison import Gap, compare, judge, spread_of
from unilab_migrate.snapshots.recording import Log
from unilab_migrate.snapshots.report import conclusion
from unilab_migrate.snapshots.stored import Snapshot
from unilab_migrate.snapshots.verdict import CANNOT_TELL, DIFFERENT, SAME, verdict_on

UPDATES = 20
PACKAGE = Path(causes.__file__).parent


def train(
    seed=0,
    gamma=0.99,
    rate=1e-3,
    normalize=True,
    groups=("policy", "critic"),
    adam=torch.optim.Adam,
    order=list,
    width=16,
    updates=UPDATES,
    late_gamma=None,
    rounding=0.0,
    closure=False,
    data_seed=0,
    late_seeds=None,
    unit=torch.ones(()),  # noqa: B008
):
    """An actor and a critic that take turns, on data of a fixed seed."""
    torch.manual_seed(seed)
    actor = nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.ELU(), nn.Linear(16, 1))
    critic = nn.Sequential(nn.Linear(4, width), nn.ELU(), nn.Linear(width, 1))
    optimizers = [adam(order(list(model.parameters())), lr=rate) for model in (critic, actor)]
    data, noise = torch.Generator().manual_seed(data_seed), torch.Generator().manual_seed(1)
    for update in range(updates):
        if late_seeds and update == 10:
            data.manual_seed(next(late_seeds))
        obs = {name: 2 * torch.randn(64, 4, generator=data) + 1 for name in ("policy", "critic")}
        seen, valued = ((obs[name] - 1) / 2 if normalize else obs[name] for name in groups)
        seen, valued = (x + rounding * torch.randn(64, 4, generator=noise) for x in (seen, valued))
        discount = late_gamma if late_gamma and update >= 10 else gamma
        returns = sum(discount**step for step in range(10)) * obs["critic"][:, :1].tanh()
        optimizer = optimizers[update % 2]
        error = actor(seen) - obs["policy"][:, :1] if update % 2 else critic(valued) - returns

        def backward(optimizer=optimizer, error=error):
            optimizer.zero_grad()
            (unit * error.square().mean()).backward()

        optimizer.step(backward) if closure else (backward(), optimizer.step())


@pytest.fixture
def job(tmp_path_factory, monkeypatch):
    monkeypatch.syspath_prepend(PACKAGE / "probe")
    probe = importlib.import_module("unilab_probe_steps")
    module = importlib.import_module("torch.optim.optimizer")
    monkeypatch.setattr("unilab_migrate.snapshots.packages._packages_in", lambda _: [])

    class InProcess:
        def __init__(self, program=train, **settings):
            self.program, self.settings = program, settings
            self.updates, self.notes = 1000, []

        def _replace(self, updates):
            self.updates = updates
            return self

        def warn(self, message):
            self.notes.append(message)

        def record(self, noise=0, noise_from=1):
            folder = tmp_path_factory.mktemp("probe")
            (folder / "stop").touch()
            with monkeypatch.context() as patch, contextlib.ExitStack() as handles:
                patch.setenv("UNILAB_PROBE_UPDATES", str(self.updates))
                patch.setenv("UNILAB_PROBE_NOISE", f"{noise} {noise_from}")
                patch.setattr(module.Optimizer, "__init__", module.Optimizer.__init__)
                for handle in probe.install(module, str(folder)):
                    handles.enter_context(handle)
                with contextlib.suppress(SystemExit):
                    self.program(**self.settings)
            log = Log(folder, 1000)
            log.read()
            return log.recording()

    return InProcess


def snapshot_of(first, second=None):
    before = first.record()
    spread = spread_of(compare(before, second.record()), before.updates) if second else []
    return Snapshot(["python"], ".", before, spread)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(
    "harmless",
    [
        {},
        {"adam": FusedAdam},
        {"order": lambda params: params[::-1]},
        {"rounding": 2e-7},
        {"closure": True},
        {"updates": UPDATES + 9},
    ],
    ids=lambda change: next(iter(change), "nothing"),
)
def test_harmless_changes_are_the_same(job, seed, harmless):
    verdict = verdict_on(snapshot_of(job(seed=seed)), job(seed=seed, **harmless))
    assert (verdict.status, verdict.agreeing) == (SAME, UPDATES)


@pytest.mark.parametrize("rounding", [0.0, 2e-7])
@pytest.mark.parametrize(
    ("change", "update", "words"),
    [
        ({"gamma": 0.99 * 0.999}, 1, "in the gradient"),
        ({"late_gamma": 0.99 * 0.999}, 11, "in the gradient"),
        ({"rate": 1.02e-3}, 1, "in the step: the norm is 2% larger"),
        ({"rate": 1.0005e-3}, 1, "in the step: the norm is 0.0"),
        ({"adam": partial(torch.optim.Adam, betas=(0.89, 0.999))}, 3, "in the step"),
        ({"normalize": False}, 1, "in the gradient"),
        ({"groups": ("critic", "critic")}, 2, "actor."),
        ({"seed": 1}, 1, "at initialisation"),
        ({"width": 17}, 1, "changed its shape"),
        ({"unit": torch.tensor(float("nan"))}, 1, "NaN"),
    ],
)
def test_a_real_change_is_found_at_its_update(job, change, update, words, rounding):
    verdict = verdict_on(snapshot_of(job()), job(rounding=rounding, **change))
    assert (verdict.status, verdict.difference.update) == (DIFFERENT, update)
    assert words in causes.describe(verdict.difference)


@pytest.mark.parametrize("rate", [1e-6, 1e-2])
@pytest.mark.parametrize("is_fused", [True, False])
def test_another_kernel_for_adam_is_no_other_learning_rate(job, rate, is_fused, monkeypatch):
    before = snapshot_of(job(adam=torch.optim.AdamW, rate=rate))
    if not is_fused:  # This corrects the moments' bias in float32, as a CUDA graph does.
        monkeypatch.setattr(kernels, "fused_adamw_", None)
    now = job(adam=FusedAdamW, rate=rate)
    verdict = verdict_on(before, now)
    assert (verdict.status, verdict.agreeing) == (SAME, UPDATES)


def test_a_learners_warm_up_is_no_training(job):
    def prepare_for_collection():
        train(seed=5, updates=6)

    before = snapshot_of(job(lambda: (prepare_for_collection(), train())))
    verdict = verdict_on(before, job())
    assert (verdict.status, verdict.agreeing) == (SAME, UPDATES)


def test_a_run_that_ends_early_proves_nothing(job):
    verdict = verdict_on(snapshot_of(job()), job(updates=UPDATES - 1))
    assert (verdict.status, verdict.agreeing) == (CANNOT_TELL, UPDATES - 1)


@pytest.mark.parametrize(("unseeded", "cause"), [("seed", "manual_seed"), ("data_seed", "env's")])
def test_an_unseeded_program_is_never_the_same(job, unseeded, cause):
    first, second, third = (job(**{unseeded: seed}) for seed in range(3))
    assert verdict_on(snapshot_of(first, second), third).status == CANNOT_TELL
    runs = first.record(), second.record()
    assert cause in causes.why_runs_differ(*runs, judge(compare(*runs), []).difference)


@pytest.mark.parametrize(("has_workers", "status"), [(False, DIFFERENT), (True, CANNOT_TELL)])
def test_a_seed_that_is_lost_is_not_taken_for_rounding(job, has_workers, status):
    class Unseeded(job):
        def record(self, *noise):
            return super().record(*noise)._replace(has_workers=has_workers)

    unseeded = Unseeded(late_seeds=itertools.count(1), rounding=2e-7)
    verdict = verdict_on(snapshot_of(job()), unseeded)
    assert (verdict.status, verdict.agreeing) == (status, 10)
    assert "no longer repeats itself" in unseeded.notes[-1]


def test_chance_may_strike_sooner_than_in_the_recorded_runs(job):
    spread = [[0.0] * 6] * 16 + [[1.0] * 6] * 4
    unseeded = job(late_seeds=itertools.count(1))
    verdict = verdict_on(snapshot_of(job())._replace(spread=spread), unseeded)
    assert (verdict.status, verdict.agreeing, verdict.amplifies_rounding) == (SAME, 10, False)


def regress(prepare=lambda model: model.parameters(), dtype=torch.float32, scale=1.0):
    torch.manual_seed(0)
    model = nn.Linear(16, 16, dtype=dtype)
    optimizer = torch.optim.SGD(prepare(model), lr=0.5)
    for _ in range(UPDATES):
        optimizer.zero_grad()
        inputs = torch.randn(64, 16).to(dtype)
        (model(inputs) - scale * inputs).square().mean().backward()
        optimizer.step()


def test_the_noise_of_16_bit_weights_excuses_no_change(job):
    before = snapshot_of(job(regress, dtype=torch.bfloat16))
    assert verdict_on(before, job(regress, dtype=torch.bfloat16)).status == SAME
    assert verdict_on(before, job(regress, dtype=torch.bfloat16, scale=1.01)).status != SAME


def test_an_unused_lazy_layer_does_not_stop_a_recording(job):
    def with_lazy_layer(model):
        return [*nn.LazyLinear(1).parameters(), *model.parameters()]

    assert (
        verdict_on(snapshot_of(job(regress)), job(regress, prepare=with_lazy_layer)).status == SAME
    )


@pytest.mark.parametrize("wrap", [lambda step: step, partial(torch.compile, backend="eager")])
def test_a_master_copy_is_recorded_whether_or_not_its_step_is_compiled(job, wrap):
    def two_steps():
        master = torch.tensor([3.0, 4.0])
        master.grad = torch.tensor([0.0, 2.0])
        step = wrap(torch.optim.SGD([master], lr=0.5).step)
        step()
        step()

    [tensor] = job(two_steps).record().tensors
    assert [step.weights.projection for step in tensor.steps] == [3 - 4, 3 - 3]


def test_a_run_that_goes_on_where_the_recorded_one_ended_is_different(job):
    whole = snapshot_of(job())._replace(is_whole=True)
    assert verdict_on(whole, job()).status == SAME
    verdict = verdict_on(whole, job(updates=UPDATES + 9))
    assert verdict.status == DIFFERENT
    assert conclusion(whole.recording, verdict).startswith(f"Different at update {UPDATES + 1}:")


def test_optimisers_may_step_in_another_order(job):
    def in_turn(order):
        weights = [nn.Parameter(torch.full((size,), 1.0)) for size in (1, 2)]
        optimizers = [torch.optim.SGD([weight], lr=0.1) for weight in weights]
        for index in order * UPDATES:
            weights[index].grad = weights[index].detach().clone()
            optimizers[index].step()

    before = snapshot_of(job(in_turn, order=[0, 1])._replace(updates=7))
    verdict = verdict_on(before, job(in_turn, order=[1, 0]))
    assert (verdict.status, verdict.agreeing) == (SAME, 7)


def test_a_noisy_program_is_judged_against_its_spread(job):
    noisy = snapshot_of(job(), job(rounding=1e-3))
    assert judge(compare(noisy.recording, job(rounding=-1e-3).record()), []).difference
    assert verdict_on(noisy, job(rounding=-1e-3)).status == SAME
    assert verdict_on(noisy, job(rounding=-1e-3, rate=1.02e-3)).status == DIFFERENT


@pytest.mark.parametrize(
    ("change", "status", "agreeing"),
    [({"late_gamma": 0.5}, SAME, 10), ({"gamma": 0.99 * 0.999}, DIFFERENT, 0)],
)
def test_a_race_is_judged_up_to_where_the_recorded_runs_parted(job, change, status, agreeing):
    class Racing(job):
        def record(self, *noise):
            return super().record(*noise)._replace(has_workers=True)

    # The two runs part at update 11, but only in one tensor.
    spread = [[0.0] * 6] * 10 + [[0, 0, 0.03, 0, 0, 0]] * 10
    verdict = verdict_on(snapshot_of(job())._replace(spread=spread), Racing(**change))
    assert (verdict.status, verdict.agreeing) == (status, agreeing)


def test_rounding_that_tips_a_threshold_is_no_difference(job):
    def clipped(nudge=0.0):
        weight = nn.Parameter(torch.tensor([1.0 + nudge]))
        optimizer = torch.optim.SGD([weight], lr=0.0625)
        for _ in range(UPDATES):
            optimizer.zero_grad()
            (-weight.clamp(max=2.0 + 2**-21) - weight).sum().backward()
            optimizer.step()

    verdict = verdict_on(snapshot_of(job(clipped)), job(clipped, nudge=2**-20))
    assert (verdict.status, verdict.agreeing, verdict.amplifies_rounding) == (SAME, 8, True)


def test_rounding_that_turns_adams_first_step_is_no_difference(job):
    def one_step(rounding=0.0):
        """The first element's gradient is so near zero that `rounding` decides its sign."""
        weight, target = nn.Parameter(torch.ones(64)), torch.zeros(64)
        target[0] = 1 - 4e-6
        optimizer = torch.optim.Adam([weight])
        weight.grad = weight.detach() - target - rounding
        optimizer.step()

    verdict = verdict_on(snapshot_of(job(one_step)), job(one_step, rounding=1e-5))
    assert (verdict.status, verdict.amplifies_rounding) == (SAME, True)


def test_the_fingerprint_is_a_norm_and_a_fixed_projection(job):
    def one_step():
        weight = nn.Parameter(torch.tensor([3.0, 4.0]))
        weight.grad = torch.tensor([0.0, 2.0])
        torch.optim.SGD([weight], lr=0.5).step()

    [tensor] = job(one_step).record().tensors
    # SHAKE-128 of b"unilab" starts with the bytes 211 and 16. Odd gives +1, and even -1.
    assert (tensor.name, tensor.steps[0].values) == ("weight", (5, -1, 2, -2, 1, 1))


def test_a_snapshot_survives_its_file_however_it_is_saved(job, tmp_path):
    path, snapshot = tmp_path / "s.json", snapshot_of(job(), job(rounding=1e-4))
    snapshot = snapshot._replace(is_whole=True)
    snapshot.write(path)
    expected = snapshot._replace(recording=snapshot.recording._replace(seeds=()))
    text = path.read_text()
    for encoding, newline in (("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")):
        path.write_text(text, encoding, newline=newline)
        assert Snapshot.read(path) == expected


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 2}, "newer"),
        ({"tensors": []}, "no updates"),
        ({"tensors": [{"name": "w", "shape": [], "steps": []}]}, "missing"),
        ({"tensors": [{"name": "w", "shape": [], "steps": [[10**9, *[0] * 6]]}]}, "missing"),
        ({"spread": [[float("nan")] * 6]}, "finite"),
        ({"command": "python train.py"}, "list"),
        ({"package_versions": None}, "dict"),
    ],
)
def test_a_damaged_snapshot_is_refused(job, tmp_path, change, cause):
    path = tmp_path / "s.json"
    snapshot_of(job(updates=1)).write(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(UsageError, match=cause):
        Snapshot.read(path)


def test_deliberate_differences_follow_the_algorithm_and_the_release(job):
    run = job(updates=1).record()

    def listed(release, trainer, explaining=None, now=(("unilab", "1.4.0+rl"),)):
        before = run._replace(versions={"unilab-rl": release}, trainers=trainer.split())
        found = causes.deliberate_differences(before, run._replace(versions=dict(now)))
        gap = explaining and Gap(*explaining, "weight", 0.01, True)
        return " ".join(each.description for each in found if not gap or each.explains(gap))

    assert "not from zeros" in listed("1.4.15", "uni_rl.algos.appo.runner")
    assert "not from zeros" not in listed("1.4.6", "uni_rl.algos.appo.runner")
    assert "recurrent" not in listed("1.4.6", "uni_rl.algos.appo.runner")
    assert "recurrent" in listed("1.2.1", "uni_rl.algos.rsl_rl_ppo")
    assert "generators" in listed("1.2.1", "uni_rl.algos.rsl_rl_training_state")
    assert "generators" not in listed("1.2.1", "uni_rl.algos.rsl_rl_ppo")
    assert "saved exploration noise" in listed("1.2.1", "uni_rl.algos.flash_sac.learner")
    appo = "uni_rl.algos.appo.runner"
    assert listed("1.4.15", appo, now={"unilab": "1.5.2"}) == ""
    assert listed("1.4.15", appo, now={"unilab": "1.3.5", "unilab-addon": "1.4.0+rl"})
    assert listed("1.4.15", appo, (1, "gradient")).endswith("not from zeros")
    assert listed("1.4.15", appo, (21, "gradient")).startswith("APPO: the collector waits")
    assert listed("1.4.15", appo, (1, "step")) == listed("1.4.6", appo, (1, "gradient")) == ""
    flash, runner = "uni_rl.algos.flash_sac.learner", "uni_rl.offpolicy.runner"
    assert "warm-up" in listed("1.4.15", f"{flash} {runner}", (1, "gradient"))
    assert listed("1.4.15", flash, (1, "gradient")) == ""
    assert "algo.seed" in listed("1.4.15", f"uni_rl.algos.sac.learner {runner}", (1, "weights"))
    assert listed("1.4.15", f"{flash} {runner}", (1, "weights")) == ""
    assert "`use_compile=False`" in listed("1.4.15", "uni_rl.algos.sac.learner")
    assert "no `use_compile`" in listed("1.4.0", "uni_rl.algos.fast_sac.learner")
    assert "use_compile" not in listed("1.4.15", flash) + listed("1.4.0", flash)


def test_each_deliberate_difference_is_in_the_docs():
    page = (Path(__file__).parents[3] / "docs/migration/differences.md").read_text()
    with (PACKAGE / "differences.tsv").open() as stream:
        for row in csv.DictReader(stream, delimiter="\t"):
            assert f"| {row['who']} |" in page


def two_networks(second_steps=UPDATES, is_coupled=False):
    """They take turns, until the second has made its steps. The first may learn from it."""
    torch.manual_seed(0)
    first, second, data = nn.Linear(4, 1), nn.Linear(4, 1), torch.randn(8, 4)
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.05) for model in (first, second)]
    for turn in range(UPDATES):
        errors = first(data) - (second(data).detach() if is_coupled else 1), second(data) - 1
        for optimizer, error in zip(optimizers[: 1 + (turn < second_steps)], errors, strict=False):
            optimizer.zero_grad()
            error.square().mean().backward()
            optimizer.step()


@pytest.mark.parametrize(
    ("is_coupled", "status", "start"),
    [
        (True, DIFFERENT, "Different at update 9: first."),
        (False, CANNOT_TELL, "Cannot tell: the step of second.bias at update 8 is missing"),
    ],
)
def test_a_network_that_stops_training_is_not_taken_for_an_early_end(
    job, is_coupled, status, start
):
    snapshot = snapshot_of(job(two_networks, is_coupled=is_coupled)._replace(updates=12))
    verdict = verdict_on(snapshot, job(two_networks, is_coupled=is_coupled, second_steps=3))
    assert verdict.status == status
    assert conclusion(snapshot.recording, verdict).startswith(start)
