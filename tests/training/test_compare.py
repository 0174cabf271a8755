import json
import math

import pytest
import torch

from tests.training.support import RUNS, train_tiny, unilab
from unilab.rl.logging.events import EventWriter
from unilab.training.compare import compare, compare_many

RETURN = "Train/mean_reward"


@pytest.fixture
def run(tmp_path):
    """Writes a run folder. `curves` maps tags to a value for each step, `weights` for each file."""

    def write(name, curves=None, weights=(), config=None, steps=None):
        folder = tmp_path / name
        writer = EventWriter(folder)
        for tag, values in (curves or {}).items():
            for step, value in zip(steps or range(len(values)), values, strict=True):
                writer.write({tag: value}, step)
        writer.close()
        for iteration, value in enumerate(weights):
            noise = {"optimizer": {"state": torch.rand(1)}, "rng": {"cpu": torch.rand(1)}}
            state = {"actor": {"w": torch.tensor(value)}, **noise}
            torch.save(state, folder / f"model_{iteration}.pt")
        if config:
            (folder / "run_config.json").write_text(json.dumps({"run": {}, "config": config}))
        return folder

    return write


def test_timings_folders_and_rounding_make_no_difference(run):
    a = run("a", {RETURN: [1, math.nan, 100], "Perf/total_fps": [1]}, [1.0], {"algo": {"seed": 1}})
    config = {"algo": {"seed": 1}, "training": {"log_dir": "b"}}
    b = run("b", {RETURN: [1, math.nan, 100.005], "Perf/total_fps": [9]}, [1.0001], config)
    result = unilab("compare", a, b)
    assert result.exit_code == 0
    assert "settings agree" in result.stdout
    assert result.stdout.endswith("Same: curves and weights agree within 0.0001\n")
    assert unilab("compare", a, b, "--tolerance", "1e-6").exit_code == 1


def test_the_first_difference_of_each_kind_is_given(run):
    curves = {"Loss/actor": [0, 0, 0], "Loss/value": [0, 0, 0]}
    a = run("a", curves, [0.0] * 7, {"algo": {"seed": 1, "gamma": 0.9, "tau": 1}})
    curves = {"Loss/actor": [0, 0, 1], "Loss/value": [0, 0.5, 1]}
    b = run("b", curves, [0, 0, 0.25, 1, 2, 3, 4], {"algo": {"seed": 1, "gamma": 0.8}})
    result = unilab("compare", a, b)
    assert result.exit_code == 1
    assert result.stdout.splitlines()[3:] == [
        "config   1 of 2 settings differ; 1 in one run only",
        "         first: algo.gamma: 0.9 in A, 0.8 in B",
        "         then:  algo.tau: 1 in A, absent in B",
        "curves   2 of 2 curves differ",
        "         first: Loss/value at iteration 1: 0 in A, 0.5 in B",
        "weights  1 of 1 tensors differ in model_6.pt",
        "         first: actor.w in model_2.pt: up to 0.25 apart",
        "",
        "verdict  Different: curves and weights are more than 0.0001 apart",
    ]


@pytest.mark.parametrize(
    ("other", "first"),
    [
        ({"curves": {RETURN: [1, 2]}}, "A goes on to 2, B to 1"),
        ({"curves": {RETURN: [1, math.nan, 3]}}, "2 in A, nan in B"),
        ({"weights": [[1.0, 1.0]]}, "shape (1,) in A, (2,) in B"),
        ({"weights": [[1.0], [2.0]]}, "model_0.pt and model_1.pt"),
    ],
)
def test_runs_that_agree_only_in_part_are_different(run, other, first):
    comparison = compare(run("a", {RETURN: [1, 2, 3]}, [[1.0]]), run("b", **other))
    assert not comparison.same
    assert first in comparison.curves.first + comparison.weights.first


def test_asynchronous_runs_are_lined_up_by_iteration(run):
    curves = {RETURN: [5, 6], "Train/iteration": [1, 2]}
    assert compare(run("a", curves, steps=[10, 20]), run("b", curves, steps=[20, 70])).same


def test_a_return_tolerance_judges_by_the_last_tenth(run):
    a, b = run("a", {RETURN: [0] * 9 + [8, 12]}), run("b", {RETURN: [99] * 9 + [13, 13]})
    assert compare(a, b).final_returns == (10, 13)
    assert [compare(a, b, return_tolerance=gap).same for gap in (2.9, 3)] == [False, True]


def test_the_last_tenth_is_the_same_wherever_a_resumed_run_starts_counting(run):
    curves = {RETURN: range(20)}
    restarted, continued = (
        run("a", curves, steps=range(1, 21)),
        run("b", curves, steps=range(501, 521)),
    )
    comparison = compare(restarted, continued, return_tolerance=0)
    assert comparison.final_returns == (18.5, 18.5)
    assert "A ends at iteration 20, and B at 520" in comparison.curves.summary


@pytest.mark.parametrize("steps", [[12, 21], [10, 20]])
def test_a_second_training_in_a_folder_replaces_the_first(run, steps):
    """As unilab-rl leaves a folder when it resumes there, or when its script is run again."""
    first = {RETURN: [1, 2, 3, 4], "Train/iteration": [1, 2, 3, 4]}
    second = {RETURN: [7, 8], "Train/iteration": [1, 2]}
    run("twice", first, steps=[10, 20, 30, 40])
    twice = run("twice", second, steps=steps)
    comparison = compare(twice, run("once", second, steps=steps))
    assert (comparison.same, comparison.final_returns) == (True, (8, 8))
    assert compare_many([twice]).groups[0].final_returns == [8]


def test_a_resumed_run_and_a_whole_one_are_averaged_over_the_same_iterations(run):
    whole = run("whole", {RETURN: range(101)})
    for start, mean in ((50, 95), (96, 98)):
        steps = range(start, 101)
        resumed = run(f"from_{start}", {RETURN: steps}, steps=steps)
        assert compare(whole, resumed).final_returns == (mean, mean)


def test_checkpoints_that_a_shorter_second_training_left_are_passed_over(run):
    run("twice", {RETURN: [1, 2, 3, 4]}, [1.0, 2.0, 3.0, 4.0])
    twice, once = (run(name, {RETURN: [7, 8]}, [7.0, 8.0]) for name in ("twice", "once"))
    assert compare(twice, once).weights[:2] == (True, "1 tensors agree in model_1.pt")


@pytest.mark.parametrize("tag", ["reward/mean_ep100", "Training/mean_reward"])
def test_tags_of_other_releases_are_understood(run, tag):
    assert compare(run("a", {tag: [1, 2]}), run("b", {RETURN: [1, 2]})).final_returns == (2, 2)


def test_parts_that_only_our_checkpoints_have_make_no_difference(run):
    a, b = run("a", weights=[1.0]), run("b", weights=[1.0])
    state = torch.load(b / "model_0.pt")
    torch.save(state | {"target_actor": {"w": torch.ones(1)}}, b / "model_0.pt")
    assert compare(a, b).same
    torch.save(state | {"obs_normalizer": {"mean": torch.ones(1)}}, b / "model_0.pt")
    assert not compare(a, b).same


def test_rsl_rl_6_logs_the_negative_of_the_same_entropy(run):
    five = run("five", {"Loss/entropy": [2], RETURN: [1]})
    assert compare(five, run("six", {"Loss/entropy": [-2], "Training/mean_reward": [1]})).same
    ours = run("ours", {"Loss/entropy": [-2], RETURN: [1]})
    assert not compare(five, ours).same
    about = {"algo": "ppo", "versions": {"rsl-rl-lib": "6.1.0"}}
    (ours / "run_config.json").write_text(json.dumps({"run": about}))
    assert compare(five, ours).same


def old_run(run, loss_tag, timeout_rate):
    """As unilab-rl 1.2 logs: an event for each scalar, at env steps that may repeat."""
    folder = run("old", weights=[0.0] * 4)
    writer = EventWriter(folder)
    for step, value in [(8, 1), (8, 2), (12, 3)]:
        writer.write({loss_tag: value}, step)
        writer.write({"episode/timeout_rate": timeout_rate}, step)
        writer.write({"reward/mean": 10 * value}, step)
    writer.close()
    return folder


def test_an_old_run_is_lined_up_by_counting_its_iterations(run):
    curves = {"Loss/actor": [1.5, 2.5, 3.5], RETURN: [10, 20, 30], "Train/iteration": [1, 2, 3]}
    ours = run("ours", curves, [0.0] * 4, steps=[4, 8, 12])
    comparison = compare(old_run(run, "train/actor_loss", 1), ours)
    assert comparison.verdict.startswith("Same: curves and weights")


@pytest.mark.parametrize("timeout_rate", [0, 0.5])
def test_old_appo_returns_count_only_if_no_time_out_inflated_them(run, timeout_rate):
    old = old_run(run, "loss/policy_loss", timeout_rate)
    curves = {"Loss/surrogate": [1, 2, 3], RETURN: [7, 7, 7], "Train/iteration": [1, 2, 3]}
    ours = run("ours", curves, [0.0] * 4, steps=[4, 8, 12])
    assert compare(old, ours).same == bool(timeout_rate)
    result = unilab("compare", old, ours, "--return-tolerance", 1)
    assert (result.exit_code, "unilab eval" in result.stderr) == (
        (2, True) if timeout_rate else (1, False)
    )
    assert compare(old, old, return_tolerance=0).same


def test_a_folder_of_the_legacy_package_is_read_beside_ours(tmp_path):
    comparison = compare(RUNS / "legacy-appo", RUNS / "appo")
    assert comparison.config.summary == "not compared: no run_config.json in A"
    assert {RETURN, "Loss/surrogate", "Train/approx_kl"} <= comparison.shared_curves.keys()
    legacy_returns, _ = comparison.shared_curves[RETURN]
    assert (legacy_returns.x[-1], round(legacy_returns.y[-1])) == (12, -125)
    assert (comparison.curves.same, comparison.weights.same) == (False, False)


def test_names_stay_text_in_the_report_and_the_plot(run, tmp_path):
    curves = {RETURN: range(1000), "reward/$\\oops$\x1b[2J": range(1000)}
    a, b = run("_$a^$", curves), run("[red]b", curves)
    result = unilab("compare", a, b, "--plot", tmp_path / "new" / "plot.SVG")
    picture = (tmp_path / "new" / "plot.SVG").read_text()
    assert (result.exit_code, "[red]b" in result.stdout) == (0, True)
    for text in ("_$a^$", r"reward/$\oops$\x1b[2J", "Same: curves agree"):
        assert text in picture


def test_what_cannot_be_compared_exits_with_2(run, tmp_path):
    a, b = run("a", {"Loss/actor": [1]}), run("b", {"Loss/value": [1]})
    damaged = run("damaged", weights=[1.0])
    (damaged / "model_0.pt").write_bytes(b"PK")
    for words, message in [
        ([a, tmp_path / "nothing"], "does not exist"),
        ([a, damaged / "model_0.pt"], "is a file"),
        ([a, tmp_path], "name one run, such as"),
        ([a, b], "share no curve"),
        ([damaged, damaged], "model_0.pt"),
        ([a, a, "--return-tolerance", 1], RETURN),
        ([a, a, "--tolerance", "nan"], "finite"),
        ([a, a, "--plot", a / "run_config.json"], "suffix of a picture"),
        ([a, a, "--plot", a / "needs_latex.pgf"], "suffix of a picture"),
    ]:
        result = unilab("compare", *words)
        assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


def test_many_runs_are_grouped_by_config_and_measured_in_env_steps(run, tmp_path):
    def ppo(name, seed, returns, gamma=0.9):
        algo = {"algo": "ppo", "seed": seed, "gamma": gamma, "num_envs": 2, "num_steps_per_env": 5}
        return run(name, {RETURN: returns}, config={"algo": algo})

    curves, config = (
        {RETURN: [1, 5], "Train/iteration": [1, 2]},
        {"algo": {"algo": "sac", "tau": 1}},
    )
    sac = run("d", curves, config=config, steps=[7, 14])
    runs = [ppo("a", 1, [0, 2, 4]), ppo("b", 2, [2, 8]), ppo("c", 1, [1], gamma=0.5), sac]
    overview = compare_many(runs)
    assert [group.final_returns for group in overview.groups] == [[4, 8], [1], [5]]
    assert [(v[0], v[-1]) for v in overview.groups[0].band()] == [(10, 20), (1, 5), (0, 2), (2, 8)]
    assert overview.groups[2].curves[0].x.tolist() == [7, 14]
    assert overview.differences == {
        "algo.algo": {"A": "ppo", "B": "ppo", "C": "sac"},
        "algo.gamma": {"A": 0.9, "B": 0.5},
    }
    result = unilab("compare", *runs, "--plot", tmp_path / "all.svg")
    assert "algo.gamma: 0.9 in A, 0.5 in B" in result.stdout
    assert "A: ppo (2 runs)" in (tmp_path / "all.svg").read_text()
    assert unilab("compare", *runs, "--tolerance", 1).exit_code == 2


def test_runs_that_show_no_env_steps_are_measured_in_iterations(run, tmp_path):
    runs = [
        run(str(seed), {RETURN: [0, 1, seed]}, [0.0], {"algo": {"algo": "grpo", "seed": seed}})
        for seed in (2, 3, 7)
    ]
    result = unilab("compare", *runs, "--plot", tmp_path / "all.svg")
    assert "return 4 after 3 iterations, from 2 to 7 over 3 runs" in result.stdout
    assert "env steps" not in (tmp_path / "all.svg").read_text()


def test_ppos_env_steps_follow_a_resume_with_more_envs(tmp_path):
    train_tiny("ppo", tmp_path)
    more = [f"training.log_dir={tmp_path}", "algo.num_envs=4", "algo.max_iterations=6"]
    unilab("train", "--resume", tmp_path, *more)
    assert compare_many([tmp_path]).groups[0].curves[0].x.tolist() == [16, 32, 48, 64, 96, 128]
