"""Saves are whole, finite and stamped; loads are mapped."""

import json
import math
import subprocess
import sys

import pytest
import torch

from unilab.rl.runtime import checkpoint
from unilab.rl.runtime.checkpoint import CheckpointError, load_checkpoint, save_checkpoint


def test_a_save_adds_provenance_and_nothing_else(tmp_path):
    path, state = tmp_path / "new folder" / "model_1.pt", {"weights": torch.ones(2), "step": 3}
    save_checkpoint(path, state)
    loaded = load_checkpoint(path)
    assert loaded.pop("unilab_provenance")["migrated_from"] is None
    torch.testing.assert_close(loaded, state)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_weights_that_are_not_finite_never_replace_a_file(tmp_path, bad):
    path = tmp_path / "model.pt"
    save_checkpoint(path, {"step": 1, "empty": torch.zeros(0)})
    with pytest.raises(CheckpointError, match="/actor/0/bias holds NaN or infinity"):
        save_checkpoint(path, {"actor": [{"bias": torch.tensor([1.0, bad, 2.0])}]})
    assert load_checkpoint(path)["step"] == 1


def test_a_write_that_runs_out_of_room_keeps_the_last_file(tmp_path):
    resource = pytest.importorskip("resource")
    path = tmp_path / "model.pt"
    save_checkpoint(path, {"step": 1})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(CheckpointError, match=r"not saved: .*too large"):
            save_checkpoint(path, {"weights": torch.ones(2**20)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert load_checkpoint(path)["step"] == 1
    assert list(tmp_path.iterdir()) == [path]


def test_records_and_configs_are_mapped_without_torch(tmp_path):
    old = {"unilab_rl": "1.2.0", "class_name": "uni_rl.algos.sac.learner.SACActor"}
    path = tmp_path / "run_config.json"
    path.write_text(json.dumps(old), encoding="utf-16")
    record = checkpoint.load_record(path)
    assert record["class_name"] == "unilab.rl.algos.sac.learner.SACActor"
    assert checkpoint.provenance(record)["migrated_from"]["version"] == "1.2.0"
    assert checkpoint.map_config(old) == old | {"class_name": record["class_name"]}
    script = f"import sys, {checkpoint.__name__}; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_file_of_the_wrong_kind_is_refused_by_name(tmp_path):
    torch.save(torch.ones(1), tmp_path / "bare.pt")
    (tmp_path / "list.json").write_text("[1]")
    with pytest.raises(CheckpointError, match=r"bare\.pt holds a Tensor"):
        load_checkpoint(tmp_path / "bare.pt")
    with pytest.raises(CheckpointError, match=r"list\.json holds a list"):
        checkpoint.load_record(tmp_path / "list.json")
    with pytest.raises(CheckpointError, match=r"absent\.pt"):
        load_checkpoint(tmp_path / "absent.pt")
