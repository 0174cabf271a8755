import json
import re

import pytest
import torch
import yaml
from hydra import compose, initialize
from omegaconf import OmegaConf
from rsl_rl.algorithms import PPO
from rsl_rl.models import MLPModel
from rsl_rl.modules.distribution import GaussianDistribution

from tests.training.support import ALGORITHMS, RUNS, tiny, train, unilab
from unilab import load
from unilab.rl.contracts.errors import UnilabError
from unilab.training.config.merge import value_at
from unilab.training.plan import plan_run

SETTINGS = "# café\nalgo:\n  algo: sac\n  gamma: 0.5\n  actor_lr: 1e-4\ntraining:\nenv:\n  g: 3\n"


def config(algo, *overrides, **request):
    return plan_run(algo, "Pendulum-v1", overrides=overrides, **request).cfg


def test_overrides_win_over_the_file_and_the_file_over_defaults(tmp_path):
    (tmp_path / "a.yaml").write_text(SETTINGS, encoding="utf-8")
    overrides = ("algo.gamma=0.25", "+algo.batch_size=${algo.seed}", "env.more={a: [1]}")
    cfg = config(None, *overrides, config=tmp_path / "a.yaml")
    algo = cfg["algo"]
    assert (algo["gamma"], algo["actor_lr"], algo["batch_size"]) == (0.25, 1e-4, 1)
    assert cfg["env"] == {"g": 3, "more": {"a": [1]}}


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("bom.yaml", SETTINGS.encode("utf-8-sig")),
        ("wide.YML", SETTINGS.encode("utf-16")),
        ("two words é", SETTINGS.replace("\n", "\r\n").encode()),
        ("a.json", b'{"algo": {"algo": "sac", "gamma": 0.5, "actor_lr": 1e-4}, "env": {"g": 3}}'),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    expected = config("sac", "algo.gamma=0.5", "algo.actor_lr=0.0001", "env.g=3")
    assert config(None, config=tmp_path / name) == expected


@pytest.mark.parametrize("name", ["a.json", "a.yaml"])
@pytest.mark.parametrize(
    "text",
    [
        '{"algo": {"gamma": 0.5, "gamma": 0.9}}',
        '{"env": {"gamma": {"a": 1}, "gamma": {"b": 1}}}',
        '{"config": {"algo": {"algo": "sac", "gamma": 0.5, "gamma": 0.9}}}',
    ],
)
def test_a_repeated_key_is_refused_by_name(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(UnilabError, match="gamma"):
        config("sac", config=tmp_path / name)


@pytest.mark.parametrize("text", ["007", "1e3", "no", "a #1", "C:\\runs", "x: y", "12:30"])
def test_text_settings_keep_their_spelling(text):
    assert config("sac", f"training.log_dir={text}")["training"]["log_dir"] == text


def test_null_under_training_is_the_default_but_for_the_device():
    nulls = dict.fromkeys(["log_root", "replay_queue_size", "device"])
    assert config("appo", config={"training": nulls}) == config("appo", "training.device=null")


def test_an_empty_heading_keeps_the_resumed_runs_settings(tmp_path):
    (tmp_path / "a.yaml").write_text("algo:\n  algo_params:\ntraining:\nenv:\n")
    alone = plan_run(resume=RUNS / "sac").cfg
    assert plan_run(resume=RUNS / "sac", config=tmp_path / "a.yaml").cfg == alone


def test_a_padded_number_is_decimal():
    assert config("sac", "algo.seed=010")["algo"]["seed"] == 10


def test_the_algorithm_may_be_in_capitals():
    assert config("sac", "algo.algo=SAC") == config("sac")


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_the_printed_config_reads_back_the_same(tmp_path, algo):
    printed = unilab("train", "--algo", algo, "--env", "Pendulum-v1", "--print-config").stdout
    (tmp_path / "a.yaml").write_text(printed)
    assert plan_run(config=tmp_path / "a.yaml").cfg == config(algo) == yaml.safe_load(printed)


@pytest.mark.parametrize(
    ("algo", "override", "message"),
    [
        ("sac", "algo.gama=1", "unknown key algo.gama; did you mean algo.gamma?"),
        ("sac", "seed=1", "did you mean algo.seed?"),
        ("sac", "trainig.logger=none", "did you mean training?"),
        ("sac", "algo.alpha_lr=1", "did you mean algo.algo_params.alpha_lr?"),
        ("ppo", "algo.gamma=1", "did you mean algo.algorithm.gamma?"),
        ("appo", "algo.num_steps_per_env=1", "did you mean algo.steps_per_env?"),
        ("flashsac", "algo.actor_lr=1", "algo.actor_lr applies to sac, not flashsac"),
        ("ppo", "training.ray.collectors=2", "applies to appo, sac, flashsac, grpo, not ppo"),
        ("sac", "training.devices=[0,1]", "CUDA_VISIBLE_DEVICES"),
        ("sac", "algo.num_envs=many", "algo.num_envs: Value 'many'"),
        ("sac", "algo.num_envs=2.5", "could not be converted to Integer"),
        ("sac", "algo.num_envs=null", "algo.num_envs"),
        ("sac", "algo.num_envs=0", "algo.num_envs must be above zero, not 0"),
        ("sac", "algo.gamma=1.5", "from 0 to 1"),
        ("sac", "algo.gamma=.nan", "must be finite"),
        ("sac", "algo.gamma=???", "algo.gamma is marked ???"),
        ("sac", "algo.gamma=${nowhere}", "nowhere"),
        ("sac", "algo.gamma=[1", "algo.gamma, line 1: not valid YAML"),
        ("sac", "algo.gamma", "write KEY=VALUE"),
        ("sac", "algo..gamma=1", "write KEY=VALUE"),
        ("sac", "algo.algo=[sac]", "two algorithms"),
        ("sac", "defaults=[base]", "composed config"),
        ("ppo", "algo.critic.hidden_dims=[]", "at least one layer"),
        ("sac", "algo=sac", "algo is a section"),
        ("sac", "env=Hopper-v5", "env is a section"),
        ("sac", "algo.algo=ppo", "two algorithms: ppo and sac"),
        ("sac", "algo.algo_params.v_min=900", "v_min must be below v_max"),
        (
            "sac",
            "algo.updates_per_step=1 algo.policy_frequency=2",
            "no effect unless algo.updates_per_step is above 1",
        ),
        ("sac", "algo.algo_params.amp_dtype=bf16", "no effect unless training.use_amp is true"),
        ("sac", "training.trace_thread_time=true", "no effect unless training.trace_enabled"),
        ("flashsac", "training.nvtx_profile_ranges=true", "no effect unless algo.algo is sac"),
        ("ppo", "training.wandb_project=mine", "no effect unless training.logger is wandb"),
        ("ppo", "algo.algorithm.share_cnn_encoders=true", "algo.actor.class_name is a CNN"),
        ("ppo", "algo.obs_groups.critc=[policy]", "and rnd_state, not critc"),
        ("ppo", "algo.torch_compile_mode=quick", "must be one of default"),
        ("flashsac", "algo.algo_params.replay_min_weight=0.9", "decay_step is set"),
        ("appo", "training.nan_guard.buffer_size=3", "no effect unless training.nan_guard.en"),
        ("sac", "training.replay_ingress_depth=3", "no longer does anything"),
        ("sac", "training.logger=csv", "one of tensorboard, wandb"),
        ("ppo", "algo.actor.hidden_dims=[4,0]", "above zero"),
        ("ppo", "algo.actor.hidden_dims=[[4]]", "algo.actor.hidden_dims"),
        ("ppo", "algo.actor.hidden_dims=4", "algo.actor.hidden_dims"),
        ("ppo", "algo.actor.hidden_dims={a: 4}", "algo.actor.hidden_dims"),
        ("ppo", "algo.algorithm.num_mini_batches=9999", "too small"),
    ],
)
def test_a_bad_setting_is_named(algo, override, message):
    with pytest.raises(UnilabError) as error:
        config(algo, *re.split(r" (?=algo\.)", override))
    assert message in str(error.value)


def alias_bomb():
    rows = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    return "\n".join(["a0: &a0 [1]", *rows]).encode()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"algo:\n\tgamma: 1", "line 2: not valid YAML"),
        (b"algo: {}\nalgo: {}", "duplicate key"),
        (b"algo: {}\n---\nalgo: {}", "another document"),
        (b"- algo", "must hold the sections"),
        (b"", "must hold the sections"),
        (b"algo: {policy: {init_noise_std: high}}", "algo.policy cannot be read"),
        (b"algo.gamma: 1", "nested sections"),
        (b"# caf\xe9\n", "not valid YAML"),
        (b"algo: !!python/object/apply:os.getcwd []", "constructor"),
        (b"algo: {seed: 2020-13-45}", "not valid YAML"),
        (b"algo: &a {b: *a}", "deeper than the limit"),
        pytest.param(b"[" * 5000, "deeper than the limit", id="nested"),
        pytest.param(alias_bomb(), "limit of 20,000 values", id="aliases"),
        pytest.param(b"#" * 2**21, "limit of 1 MB", id="large"),
    ],
)
def test_a_bad_file_says_why(tmp_path, data, message):
    (tmp_path / "a.yaml").write_bytes(data)
    with pytest.raises(UnilabError, match=message):
        config("sac", config=tmp_path / "a.yaml")


def test_a_named_class_gets_the_keys_that_it_takes():
    recurrent = "algo.actor.class_name=rsl_rl.models.RNNModel"
    assert config("ppo", recurrent, "algo.actor.rnn_type=gru")["algo"]["actor"]["rnn_type"] == "gru"
    with pytest.raises(UnilabError, match=r"unknown key algo\.actor\.rnn_kind"):
        config("ppo", recurrent, "algo.actor.rnn_kind=gru")


def test_an_old_run_config_is_mapped_and_its_simulator_keys_are_named(tmp_path):
    algo = {
        "algo": "ppo",
        "empirical_normalization": False,
        "policy": {"actor_hidden_dims": [7], "activation": "tanh", "class_name": "ActorCritic"},
        "algorithm": {"class_name": "uni_rl.algos.rsl_rl_ppo:FinalObservationAwarePPO"},
    }
    training = {"log_dir": "old", "log_root": None, "cam_distance": 6.0}
    path = tmp_path / "run_config.json"
    path.write_text(json.dumps({"run": {}, "config": {"algo": algo, "training": training}}))
    with pytest.warns(UserWarning) as caught:
        cfg = config(None, config=path)
    assert "do not apply here: training.cam_distance" in str(caught[0].message)
    critic = cfg["algo"]["critic"]
    assert (critic["hidden_dims"], critic["activation"]) == ([7], "tanh")
    assert critic["obs_normalization"] is False
    assert cfg["algo"]["algorithm"]["class_name"].startswith("unilab.rl.adapters.rsl_rl.")
    assert cfg["training"]["log_dir"] is None


def old_config(tmp_path, **algo):
    path = tmp_path / "run_config.json"
    path.write_text(json.dumps({"run": {}, "config": {"algo": algo}}))
    with pytest.warns(UserWarning):
        return config(None, config=path)["algo"]


def test_an_old_run_keeps_the_arguments_of_the_classes_that_it_names(tmp_path):
    own = {"class_name": "tests.rl.runtime.runners.user_models:Narrow", "width": 5}
    recurrent = {"class_name": "RNNModel", "rnn_type": "gru", "camera": 1}
    update = {"enable_compile": True, "metrics_interval": 4}
    algo = old_config(tmp_path, algo="ppo", actor=own, critic=recurrent, algorithm=update)
    assert (algo["actor"]["width"], algo["critic"]["rnn_type"]) == (5, "gru")
    assert algo["algorithm"]["enable_compile"] is True
    assert {"camera", "metrics_interval"}.isdisjoint(algo["critic"] | algo["algorithm"])


class OwnUpdate(PPO):
    def __init__(self, *parts, optimizer="adamw", lam=0.5, **options):
        super().__init__(*parts, optimizer=optimizer, lam=lam, **options)


class OwnModel(MLPModel):
    def __init__(self, *parts, activation="selu", **options):
        super().__init__(*parts, activation=activation, **options)


class OwnGaussian(GaussianDistribution):
    def __init__(self, output_dim, init_std=0.25, std_type="log"):
        super().__init__(output_dim, init_std=init_std, std_type=std_type)


class FixedKindGaussian(GaussianDistribution):
    def __init__(self, output_dim, init_std=1.0):
        super().__init__(output_dim, init_std=init_std)


def test_a_gaussian_of_ones_own_gets_only_the_defaults_that_it_takes():
    name = f"{__name__}:FixedKindGaussian"
    cfg = config("ppo", f"algo.actor.distribution_cfg.class_name={name}")
    assert cfg["algo"]["actor"]["distribution_cfg"].keys() == {"class_name", "init_std"}


class PresetGaussian(GaussianDistribution):
    def __init__(self, output_dim):
        super().__init__(output_dim, init_std=0.3)


@pytest.mark.parametrize("algo", ["ppo", "appo"])
def test_a_scripts_gaussian_gets_no_default_that_only_its_base_takes(tmp_path, algo):
    noise = {"class_name": f"{__name__}:PresetGaussian"}
    actor = old_config(tmp_path, algo=algo, actor={"distribution_cfg": noise})["actor"]
    assert actor["distribution_cfg"] == noise


def test_what_a_script_leaves_out_has_the_default_of_the_projects_own_class(tmp_path):
    noise = {"class_name": f"{__name__}:OwnGaussian"}
    actor = {"class_name": f"{__name__}:OwnModel", "distribution_cfg": noise}
    update = {"class_name": f"{__name__}:OwnUpdate", "lam": 0.75}
    ppo = old_config(tmp_path, algo="ppo", actor=actor, algorithm=update)
    assert [ppo["algorithm"][key] for key in ("optimizer", "lam", "gamma")] == ["adamw", 0.75, 0.99]
    assert ppo["actor"]["distribution_cfg"] == noise | {"init_std": 0.25, "std_type": "log"}
    assert (ppo["actor"]["activation"], ppo["critic"]["activation"]) == ("selu", "elu")
    assert old_config(tmp_path, algo="appo", actor=actor)["critic"]["activation"] == "selu"

    script = {"defaults_from": "unilab-rl"}
    resolver = "algo.runtime_resolver=tests.training.plugins:wide_learner"
    params = config("sac", resolver, config=script)["algo"]["algo_params"]
    assert (params["v_min"], params["v_max"]) == (-20, 100)


def test_an_old_flashsac_run_may_have_its_keys_in_either_place(tmp_path):
    params = {"target_frequency": 2, "replay_min_weight": 0.5}
    beside = {"target_frequency": 3, "replay_min_weight": 0.7, "decay_step": 20}
    algo = old_config(tmp_path, algo="flashsac", algo_params=params, **beside)
    assert algo["target_frequency"] == 2
    assert [algo["algo_params"][key] for key in ("replay_min_weight", "decay_step")] == [0.5, 20]


def test_a_scripts_actor_sees_the_group_that_rsl_rl_would_give_it(tmp_path):
    assert old_config(tmp_path, algo="ppo", obs_groups={})["obs_groups"] == {"actor": ["actor"]}
    named = {"actor": ["policy"]}
    assert old_config(tmp_path, algo="ppo", obs_groups=named)["obs_groups"] == named
    groups = plan_run(resume=RUNS / "ppo", overrides=["algo.obs_groups.critic=[actor]"])
    assert groups.cfg["algo"]["obs_groups"] == {"critic": ["actor"]}


def test_an_old_sac_run_keeps_the_value_range_that_it_had(tmp_path):
    path = tmp_path / "run_config.json"
    path.write_text(json.dumps({"run": {}, "config": {"algo": {"algo": "sac"}}}))
    with pytest.warns(UserWarning, match="unilab-rl's defaults"):
        params = config(None, config=path)["algo"]["algo_params"]
    assert (params["v_min"], params["v_max"]) == (-20, 20)


REPLAY = (
    "{num_envs: 2, batch_size: 8, replay_buffer_n: 9, updates_per_step: 1, tau: 1, num_atoms: 5}"
)
ON_POLICY = {
    "algo.algorithm.gamma": 0.99,
    "algo.algorithm.learning_rate": 1e-3,
    "algo.algorithm.entropy_coef": 0.01,
    "algo.algorithm.num_mini_batches": 4,
    "algo.algorithm.use_clipped_value_loss": True,
    "algo.actor.activation": "elu",
    "algo.actor.distribution_cfg.init_std": 1,
    "algo.critic.obs_normalization": False,
    "algo.critic.hidden_dims": [7],
}


# The expected values are the keyword defaults of unilab-rl 1.4.15 and rsl-rl 5.
@pytest.mark.parametrize(
    ("algo", "section", "expected"),
    [
        ("sac", REPLAY, {"algo.algo_params.v_min": -20, "algo.algo_params.v_max": 20}),
        ("flashsac", REPLAY, {"algo.algo_params.actor_num_blocks": 2, "algo.num_atoms": 5}),
        (
            "ppo",
            "{policy: {actor_hidden_dims: [7]}, algorithm: {class_name: PPO}}",
            ON_POLICY | {"algo.algorithm.lam": 0.95},
        ),
        (
            "appo",
            "{actor: {hidden_dims: [7], distribution_cfg: {class_name: GaussianDistribution}}}",
            ON_POLICY | {"algo.algorithm.vtrace_clip_c": 1, "training.replay_queue_size": 3},
        ),
    ],
)
def test_a_scripts_config_keeps_the_defaults_that_it_ran_with(tmp_path, algo, section, expected):
    (tmp_path / "a.yaml").write_text(f"algo: {section}")
    for source in (tmp_path / "a.yaml", {"algo": yaml.safe_load(section)}):
        with pytest.raises(UnilabError, match="Say which defaults it means"):
            config(algo, config=source)
        cfg = config(algo, "defaults_from=unilab-rl", config=source)
        assert {key: value_at(cfg, key) for key in expected} == expected


def test_appo_keeps_vtrace_for_what_was_written_or_stored_with_it():
    def objective(**request):
        return plan_run(**request).cfg["algo"]["algorithm"]["objective"]

    new = {"algo": "appo", "env": "Pendulum-v1"}
    printed = plan_run(**new).cfg
    assert objective(config=printed) == "decoupled"
    del printed["algo"]["algorithm"]["objective"], printed["algo"]["algorithm"]["lam"]
    assert objective(config=printed) == "impact"
    assert objective(resume=RUNS / "appo") == "impact"
    assert objective(**new, overrides=["defaults_from=unilab-rl"]) == "impact"
    with pytest.raises(UnilabError, match=r"vtrace_clip_c has no effect unless .* is impact"):
        objective(**new, overrides=["algo.algorithm.vtrace_clip_c=0.5"])
    with pytest.raises(UnilabError, match=r"lam has no effect unless .* is decoupled"):
        objective(resume=RUNS / "appo", overrides=["algo.algorithm.lam=0.5"])


def test_what_is_set_anywhere_wins_over_a_scripts_defaults():
    file = {"defaults_from": "unilab-rl", "algo": yaml.safe_load(REPLAY)}
    params = config("sac", "algo.algo_params.v_max=7", config=file)["algo"]["algo_params"]
    assert (params["v_min"], params["v_max"]) == (-20, 7)


def test_keys_written_at_their_own_defaults_change_nothing():
    alone = config("sac")
    six = {key: alone["algo"][key] for key in yaml.safe_load(REPLAY)}
    assert config("sac", config={"defaults_from": "unilab", "algo": six}) == alone
    assert config("sac", *(f"algo.{key}={value}" for key, value in six.items())) == alone


@pytest.mark.parametrize(
    "text", ["{a:1}", "inf", "off", "010", "1e3", "1_000", "[a,-2,{b:null}]", "TRUE", "'1'", "a b"]
)
def test_values_parse_as_hydras_do(text):
    with initialize(version_base="1.3"):
        expected = OmegaConf.to_container(compose(overrides=[f"+x={text}"]))["x"]
    value = config("sac", f"env.x={text}")["env"]["x"]
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    "policy", [{"class_name": "StudentTeacher"}, {"actor_obs_normalization": True}]
)
def test_a_policy_section_that_was_never_obeyed_is_refused_but_its_old_run_opens(tmp_path, policy):
    with pytest.raises(UnilabError, match=f"policy.{next(iter(policy))} is"):
        config("ppo", config={"algo": {"policy": policy}})
    actor = old_config(tmp_path, algo="ppo", policy=policy)["actor"]
    assert (actor["class_name"], actor["obs_normalization"]) == ("rsl_rl.models.MLPModel", False)


@pytest.mark.parametrize(("rnn_type", "gates"), [("gru", 3), ("lstm", 4)])
def test_a_recurrent_policy_section_trains_recurrent_models_with_normalisers(
    tmp_path, rnn_type, gates
):
    policy = {"class_name": "ActorCriticRecurrent", "actor_hidden_dims": [4], "rnn_type": rnn_type}
    policy |= {"rnn_hidden_dim": 6, "rnn_num_layers": 2, "noise_std_type": "log"}
    policy |= {"critic_obs_normalization": False}
    algo = {"policy": policy, "empirical_normalization": True, "algorithm": {"num_mini_batches": 2}}
    with pytest.warns(UserWarning, match="unilab-rl built MLPs"):
        words = tiny("ppo", tmp_path / "run")
        summary = train("ppo", "Pendulum-v1", config={"algo": algo}, overrides=words)
    state = torch.load(summary["last_checkpoint"])
    actor, critic = state["actor_state_dict"], state["critic_state_dict"]
    assert actor["rnn.rnn.weight_hh_l1"].shape == (gates * 6, 6)
    assert critic["rnn.rnn.weight_ih_l0"].shape == (gates * 6, 3)
    assert actor["obs_normalizer.count"] > 0 and "obs_normalizer.count" not in critic
    assert "distribution.log_std_param" in actor

    del state["unilab_settings"]  # As a script saves it.
    torch.save(state, tmp_path / "alone.pt")
    with pytest.warns(UserWarning, match="no run_config.json"):
        alone = load(tmp_path / "alone.pt")
    assert alone([1, 0, 0]) == load(tmp_path / "run")([1, 0, 0])
    assert old_config(tmp_path, algo="ppo", policy=policy)["actor"]["class_name"].endswith(
        "MLPModel"
    )


@pytest.mark.parametrize("name", ["settings.json", "run_config.json"])
def test_plain_json_settings_may_hold_an_old_path(tmp_path, name):
    update = {"class_name": "uni_rl.algos.rsl_rl_ppo:FinalObservationAwarePPO"}
    (tmp_path / name).write_text(json.dumps({"algo": {"algorithm": update}}))
    found = config("ppo", config=tmp_path / name)["algo"]["algorithm"]["class_name"]
    assert found == "unilab.rl.adapters.rsl_rl.bootstrap:FinalObservationAwarePPO"
