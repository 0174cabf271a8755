import fractions
import json
import os
import pickle
import subprocess
import sys
import zipfile

import pytest
import torch

from tests.migrate.support import read_tree, run, write_tree
from unilab_migrate.records import PROVENANCE_KEY, RecordError, read_json, read_pt
from unilab_migrate.records.json_files import MAX_JSON_BYTES

OLD = '{\n  "név": "训练",\n  "uni_rl": "1.2.0"\n}\n'


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def checkpoint(tmp_path):
    def invoke(content, *args, name="old.json"):
        write_tree(tmp_path, {name: content})
        return run("checkpoint", name, *args)

    return invoke


def test_the_record_goes_to_stdout_and_the_account_to_stderr(checkpoint, tmp_path):
    result = checkpoint(OLD)
    assert result.exit_code == 0
    assert result.stdout.startswith(OLD.removesuffix("\n}\n"))
    assert json.loads(result.stdout)[PROVENANCE_KEY]["migrated_from"]["version"] == "1.2.0"
    assert "from unilab-rl 1.2.0" in result.stderr
    assert read_tree(tmp_path) == {"old.json": OLD.encode()}
    assert checkpoint(result.stdout).stdout == result.stdout


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_encodings_and_crlf_give_the_same_result(checkpoint, encoding):
    saved = OLD.replace("\n", "\r\n").encode(encoding)
    assert checkpoint(saved).stdout_bytes == checkpoint(OLD).stdout_bytes


def test_numbers_and_repeated_keys_come_out_as_they_were_written(checkpoint):
    numbers = f"[1.10, 1E5, -0, -0.0, 1e999, NaN, -Infinity, 0.{'1' * 30}, {'9' * 5000}]"
    body = f'"a": 1, "n": {numbers}, "a": {{"b": [], "b": {{}}}}, "s": "\\ud800\\n", "uni_rl": null'
    assert checkpoint(f"{{{body}}}").stdout.startswith(f'{{{body}, "{PROVENANCE_KEY}"')


def test_a_repeated_key_is_mapped_too(checkpoint):
    result = checkpoint('{"rollout_id": 0, "samples": [{"rollout_id": 1, "rollout_id": 2}]}')
    assert '[{"group_id": 1, "group_id": 2}]' in result.stdout
    assert checkpoint('{"uni_rl": "1.0.0", "uni_rl": "1.2.0"}').exit_code == 1


def test_json_lines_stay_lines(checkpoint):
    result = checkpoint('{"uni_rl":"1.0.0"}\n\n{"a":1.50}\n{"uni_rl":"1.2.1"}', name="a.jsonl")
    first, blank, second, third = result.stdout.splitlines()
    assert (result.exit_code, blank, second) == (0, "", '{"a":1.50}')
    origins = [json.loads(line)[PROVENANCE_KEY]["migrated_from"] for line in (first, third)]
    assert [origin["version"] for origin in origins] == ["1.0.0", "1.2.1"]


def test_check_writes_nothing(checkpoint):
    result = checkpoint(OLD, "--check")
    assert (result.exit_code, result.stdout) == (1, "")
    assert checkpoint("{}", "--check").exit_code == 0
    assert checkpoint(OLD, "--check", "-o", "new.json").exit_code == 2


def test_the_target_decides_what_has_a_successor(checkpoint):
    record = '{"class_name": "uni_rl.algos.rsl_rl_ppo:FinalObservationAwarePPO"}'
    assert checkpoint(record).exit_code == 0
    upstream = checkpoint(record, "--target", "upstream")
    assert (upstream.exit_code, upstream.stdout) == (1, record + "\n")


def test_output_never_overwrites(checkpoint, tmp_path):
    assert checkpoint(OLD, "-o", "new.json").stdout == ""
    assert (tmp_path / "new.json").read_bytes() == checkpoint(OLD).stdout_bytes
    before = read_tree(tmp_path)
    os.symlink("nowhere", "link.json")
    for name in ("new.json", "old.json", "link.json", "no/folder.json"):
        result = checkpoint('{"uni_rl": "1.0.0"}' if name != "old.json" else OLD, "-o", name)
        assert result.exit_code == 2
        assert name in result.stderr
    assert {**read_tree(tmp_path), "old.json": before["old.json"]} == before


def test_a_copy_is_not_named_for_another_format(checkpoint):
    torch.save({}, "old.pt")
    for result in (checkpoint(OLD, "-o", "new.pt"), run("checkpoint", "old.pt", "-o", "new.json")):
        assert (result.exit_code, "another format" in result.stderr) == (2, True)
    assert sorted(os.listdir()) == ["old.json", "old.pt"]


def test_the_copy_of_a_private_record_is_private(tmp_path):
    write_tree(tmp_path, {"old.json": OLD})
    os.chmod("old.json", 0o600)
    assert run("checkpoint", "old.json", "-o", "new.json").exit_code == 0
    assert os.stat("new.json").st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (" \n", "line 2"),
        (OLD[:-8], "line 3, column 13: Unterminated string; the file may be cut short"),
        ('{"a": 1,\n "b": oops}', "line 2, column 7"),
        ('{"a": 1}\n{"a": ', "line 2"),
        ("{} {}", "Extra data"),
        ("// mine\n{}", "no comments"),
        ('{"a": 1,\n}', "comma"),
        (b'{"a": "\xe9"}', "byte 7 is not valid UTF-8"),
        ("[" * 100_000, "200 levels"),
        ("[" * 300 + "]" * 300, "200 levels"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ('{"unilab_provenance": {"schema_version": 2}}', "newer release"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_unreadable_json_names_the_cause(checkpoint, content, cause):
    result = checkpoint(content)
    assert (result.exit_code, result.stdout) == (2, "")
    assert "old.json" in result.stderr
    assert cause in result.stderr


def test_nesting_just_inside_the_limit_is_mapped(checkpoint):
    assert PROVENANCE_KEY in checkpoint('{"a":' * 199 + '{"uni_rl": null}' + "}" * 199).stdout


def test_files_that_are_huge_missing_or_pipes_are_refused():
    with open("huge.json", "wb") as file:
        file.truncate(MAX_JSON_BYTES + 1)
    os.mkfifo("pipe.json")
    for name, cause in (("huge", "100 MB"), ("pipe", "not a regular file"), ("no", "No such")):
        with pytest.raises(RecordError, match=cause):
            read_json(f"{name}.json")


def test_control_characters_never_reach_the_terminal(checkpoint):
    assert "\x1b" not in checkpoint('{"\\u001b[2J": "uni_rl.nowhere"}', "--check").stderr


def test_a_mapped_copy_has_identical_tensors():
    tokens = torch.arange(6, dtype=torch.bfloat16).view(2, 3).t()
    torch.save({"rollout_id": 3, "rollout_data": {"rollout_ids": tokens}}, "dump.pt")
    assert run("checkpoint", "dump.pt", "--check").exit_code == 1
    assert run("checkpoint", "dump.pt", "-o", "new.pt").exit_code == 0
    copied = torch.load("new.pt", weights_only=True)["rollout_data"]["group_ids"]
    torch.testing.assert_close(copied, tokens, rtol=0, atol=0, check_stride=True)
    assert run("checkpoint", "new.pt", "--check").exit_code == 0


def test_a_tensor_may_stand_wherever_the_mapper_looks():
    pair = torch.ones(2)
    record = {
        "uni_rl": pair,
        "actor": {"router_replay": {"mode": pair}},
        "rollout_id": pair,
        "samples": [{"rollout_id": pair, "group_id": pair, "name": pair}],
        "contract_snapshot": {
            "algo.empirical_normalization": pair,
            "algo.actor.obs_normalization": 1,
        },
        PROVENANCE_KEY: {"schema_version": 1, "migrated_from": pair},
    }
    torch.save(record, "odd.pt")
    assert "1 mapped, 2 left for a person" in run("checkpoint", "odd.pt").stdout


class MakesFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize(
    ("value", "named"), [(MakesFolder(), "mkdir"), (fractions.Fraction(1), "fractions.Fraction")]
)
def test_a_pickle_is_never_run(value, named, is_zip, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    torch.save({"a": value}, "model.pt", _use_new_zipfile_serialization=is_zip)
    result = run("checkpoint", "model.pt")
    assert result.exit_code == 2
    assert named in result.stderr
    assert not os.path.exists("ran")


def test_damaged_tensor_files_are_refused(tmp_path):
    torch.save({"w": torch.ones(1000)}, "good.pt")
    data = (tmp_path / "good.pt").read_bytes()
    with zipfile.ZipFile("bomb.pt", "w", zipfile.ZIP_DEFLATED) as bomb:
        bomb.writestr("a", b"")
        bomb.filelist[0].file_size = 2**31 - 2
    flipped = data[:3000] + b"\x55" + data[3001:]
    files = {"cut.pt": data[:-200], "flipped.pt": flipped, "plain.pt": pickle.dumps({})}
    write_tree(tmp_path, {**files, "text.pt": "{}"})
    with zipfile.ZipFile("zipped.pt", "w") as zipped:
        zipped.write("good.pt")
    causes = {"cut": "cut short", "flipped": "CRC", "plain": "cannot read", "text": "torch.save"}
    for name, cause in {**causes, "bomb": "100 times", "zipped": "unpack it"}.items():
        with pytest.raises(RecordError, match=cause):
            read_pt(f"{name}.pt")


def test_a_sound_pickle_is_not_called_damaged(tmp_path):
    torch.save({"samples": []}, "framed.pt", pickle_protocol=4)
    write_tree(tmp_path, {f"{n}.pkl": pickle.dumps({"samples": []}, n) for n in (2, 5)})
    for name in ("framed.pt", "2.pkl", "5.pkl"):
        assert "save it again with torch.save" in run("checkpoint", name).stderr


def test_without_torch_the_error_says_how_to_get_it(monkeypatch):
    torch.save({}, "model.pt")
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "pip install torch" in run("checkpoint", "model.pt").stderr


def test_json_loads_nothing_heavy(tmp_path):
    write_tree(tmp_path, {"old.json": OLD})
    command = [sys.executable, "-X", "importtime", "-m", "unilab_migrate", "checkpoint", "old.json"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "json" in imported
    assert not imported & {"torch", "libcst", "rich", "yaml", "tomlkit", "unilab"}


def test_a_folder_gets_a_row_for_each_file(tmp_path):
    files = {"a/old.JSON": OLD, "a/notes.txt": "", ".git/x.json": "", "env/pyvenv.cfg": ""}
    write_tree(tmp_path / "logs", {**files, "env/x.json": "", "unilab-snapshot.json": OLD})
    layouts = {
        "APPO": ["actor", "critic", "optimizer"],
        "FlashSAC": ["actor", "critic", "target_critic", "temperature"],
        "PPO": ["actor_state_dict", "critic_state_dict", "iter"],
        "SAC": ["actor", "qnet", "qnet_target"],
    }
    for name, keys in layouts.items():
        torch.save({key: {} for key in keys}, f"logs/{name}.pt")
    assert run("checkpoint", "logs").exit_code == 0
    assert run("checkpoint", "logs", "--check").exit_code == 1
    assert run("checkpoint", "logs", "-o", "copy").exit_code == 2

    write_tree(tmp_path, {"logs/0.json": "{"})
    result = run("checkpoint", "logs")
    broken, *checkpoints, record = [" ".join(row.split()) for row in result.stdout.splitlines()]
    assert result.exit_code == 2
    assert broken.startswith("0.json unreadable not valid JSON at line 1")
    assert checkpoints == [f"{n}.pt {n} checkpoint loads, nothing to map" for n in layouts]
    assert record == "a/old.JSON record from unilab-rl 1.2.0 loads, 1 mapped"


def test_a_long_folder_is_listed_whole_and_in_order(tmp_path):
    files = {f"run_{number:03}.json": OLD if number % 100 else "{" for number in range(301)}
    write_tree(tmp_path, files)
    result = run("checkpoint", tmp_path)
    assert [row.split()[0] for row in result.stdout.splitlines()] == list(files)
    assert result.stderr == "301 files: 297 mapped on load, 0 for a person, 4 unreadable.\n"
    assert result.exit_code == 2


@pytest.mark.parametrize(
    ("state", "reason"),
    [
        ({"model_state_dict": {}, "optimizer_state_dict": {}, "iter": 1}, "rsl-rl 3"),
        ({"actor": {"_orig_mod.w": 0}, "qnet": {}, "qnet_target": {}}, "_orig_mod."),
        ({"actor": {}, "actor_target": {}, "qnet": {}, "qnet_target": {}}, "FastTD3"),
    ],
)
def test_a_checkpoint_that_the_library_refuses_is_not_said_to_load(state, reason):
    torch.save(state, "model.pt")
    for path in ("model.pt", "."):
        result = run("checkpoint", path)
        assert result.exit_code == 1
        assert "does not load" in result.stdout and reason in result.stdout


def ppo(actor):
    return {"actor_state_dict": actor, "critic_state_dict": {}}


def sac(actor):
    return {"actor": actor, "qnet": {}, "qnet_target": {}}


@pytest.mark.parametrize(
    ("state", "reason"),
    [
        (ppo({"std": 0, "mlp.0.weight": 0}), "rsl-rl 4"),
        (ppo({"mlp.0.weight": torch.tensor([torch.nan])}), "mlp.0.weight holds NaN"),
        (ppo({"shared.priv_encoder.net.0.weight": 0, "shared.mu_head.weight": 0}), "HORA"),
        (sac({"priv_encoder.0.weight": 0, "action_mean_head.weight": 0}), "HORA"),
    ],
)
def test_an_actor_that_the_library_refuses_is_not_said_to_load(state, reason):
    torch.save(state, "model.pt")
    result = run("checkpoint", ".")
    assert result.exit_code == 1 and reason in result.stdout.partition("does not load")[2]


def test_a_torch_file_of_no_known_layout_is_only_said_to_be_readable():
    torch.save({"actor_state_dict": {}, "optimizer_state_dict": {}, "iteration": 1}, "him.pt")
    result = run("checkpoint", ".")
    assert result.exit_code == 0
    assert " ".join(result.stdout.split()) == "him.pt torch file readable, nothing to map"


@pytest.mark.parametrize("layout", [ppo, sac])
def test_an_actor_of_ones_own_is_said_to_need_its_classes(layout):
    torch.save(layout({"trunk.0.weight": 0}), "model.pt")
    result = run("checkpoint", ".")
    assert result.exit_code == 0 and "needs your own network classes" in result.stdout


def test_a_run_that_names_removed_code_is_not_said_to_load(tmp_path):
    algo = {"runtime_resolver": "uni_rl.algos.hora.sac:resolve_hora_sac_runtime"}
    (tmp_path / "run_config.json").write_text(json.dumps({"run": {}, "config": {"algo": algo}}))
    result = run("checkpoint", ".")
    assert result.exit_code == 1 and "readable, 1 left for a person" in result.stdout


def test_a_network_of_ones_own_may_hold_a_deviation_and_any_kind_of_tensor():
    actor = {"log_std": torch.tensor([-torch.inf]), "unused": torch.empty(1, device="meta")}
    torch.save(ppo(actor), "model.pt")
    assert run("checkpoint", "model.pt").exit_code == 0


@pytest.mark.parametrize(("algo", "status"), [("warpsac", 1), ("td3", 1), ("flashsac", 0)])
def test_a_run_of_a_removed_algorithm_is_not_said_to_load(checkpoint, algo, status):
    record = json.dumps({"run": {}, "config": {"algo": {"algo": algo}}})
    result = checkpoint(record)
    assert (result.exit_code, result.stdout) == (status, record + "\n")
    assert ("does not load" in run("checkpoint", ".").stdout) == bool(status)


def test_an_exported_policy_does_not_fail_its_folder():
    with zipfile.ZipFile("policy.pt", "w") as archive:  # Later torch has no TorchScript to save.
        for name in ("data.pkl", "constants.pkl"):
            archive.writestr(f"policy/{name}", pickle.dumps((), protocol=2))
        archive.writestr("policy/version", "3")
    result = run("checkpoint", ".")
    assert result.exit_code == 0 and "TorchScript program" in result.stdout
    assert run("checkpoint", "policy.pt").exit_code == 2
