"""NumPy's numbers in a `.pt` file are read, and nothing else of NumPy's is."""

import codecs
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from tests.migrate.support import run
from unilab_migrate.records import RecordError, read_pt

VALUES = {
    "matrix": np.arange(6, dtype=np.float32).reshape(2, 3),
    "fortran": np.asfortranarray(np.arange(6).reshape(2, 3)),
    "big-endian": np.array([1, 256], dtype=">i2"),
    "mask": np.array([True, False]),
    "empty": np.zeros((0, 4)),
    "no axes": np.array(2.5),
    "mean": np.float64(0.1),
    "count": np.uint64(2**63),
    "done": np.bool_(True),
}


class Calls:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


def assert_same(found, expected):
    assert type(found) is type(expected)
    assert found.dtype.name == expected.dtype.name
    assert np.array_equal(found, expected)


@pytest.mark.parametrize("is_zip", [True, False])
def test_arrays_and_scalars_come_back_as_they_were_saved(tmp_path, is_zip):
    state = {"weight": torch.ones(2), "infos": VALUES, "rng": ("MT19937", VALUES["matrix"])}
    torch.save(state, tmp_path / "a.pt", _use_new_zipfile_serialization=is_zip)
    assert run("checkpoint", tmp_path / "a.pt", "-o", tmp_path / "b.pt").exit_code == 0

    for found in (read_pt(tmp_path / "a.pt"), torch.load(tmp_path / "b.pt", weights_only=False)):
        assert torch.equal(found["weight"], torch.ones(2))
        assert_same(found["rng"][1], VALUES["matrix"])
        for name, value in VALUES.items():
            assert_same(found["infos"][name], value)
    assert read_pt(tmp_path / "a.pt")["infos"]["matrix"].flags.writeable


def test_a_copy_holds_nothing_but_numpys_own_classes(tmp_path):
    weight, model = torch.ones(1), torch.nn.Linear(1, 1).state_dict()
    weight.scale = model._metadata["scale"] = VALUES["matrix"]
    others = [b"", {np.dtype("f4"): 1}, np.ndarray, np.dtype]
    torch.save({"others": others, "weight": weight, "model": model}, tmp_path / "a.pt")
    assert run("checkpoint", tmp_path / "a.pt", "-o", tmp_path / "b.pt").exit_code == 0

    copy = torch.load(tmp_path / "b.pt", weights_only=False)
    assert_same(copy["weight"].scale, VALUES["matrix"])
    assert_same(copy["model"]._metadata["scale"], VALUES["matrix"])
    assert copy["others"] == others


def test_threads_do_not_disturb_each_others_reading(tmp_path):
    torch.save([(torch.ones(999), np.arange(n)) for n in range(50)], tmp_path / "a.pt")
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(read_pt, [tmp_path / "a.pt"] * 40):
            assert_same(found[-1][1], np.arange(49))


@pytest.mark.parametrize("core", [b"numpy.core.", b"numpy._core."])
def test_files_of_numpy_1_and_2_both_open(tmp_path, core):
    torch.save([VALUES["matrix"], VALUES["mean"]], tmp_path / "a.pt")
    with zipfile.ZipFile(tmp_path / "a.pt") as old, zipfile.ZipFile(tmp_path / "b.pt", "w") as new:
        for name in old.namelist():
            data = old.read(name).replace(b"numpy._core.", b"numpy.core.")
            new.writestr(name, data.replace(b"numpy.core.", core))
    matrix, mean = read_pt(tmp_path / "b.pt")
    assert_same(matrix, VALUES["matrix"])
    assert_same(mean, VALUES["mean"])


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (np.array([{}], dtype=object), "other than numbers"),
        (np.zeros(1, dtype=[("a", "f4")]), "other than numbers"),
        (np.zeros(1, dtype=("i4", [("a", "i2"), ("b", "i2")])), "other than numbers"),
        (np.array(["text"]), "other than numbers"),
        (np.ma.array([1.0]), "would run numpy.ma"),
        (np.zeros(1).view(np.recarray), "would run numpy"),
        (np.random.default_rng(0), "would run numpy.random"),
        (Calls(np.load, ("a.npy",)), "would run numpy"),
        (Calls(codecs.open, ("a.txt", "w")), "would run codecs.open"),
        (Calls(*np.zeros(1).__reduce__()[:2], (1, (99,), np.dtype("f8"), False, b"x")), "damaged"),
    ],
)
def test_anything_else_is_refused(tmp_path, value, cause):
    torch.save([VALUES["mean"], value], tmp_path / "a.pt")
    allowed = torch.serialization.get_safe_globals()
    with pytest.raises(RecordError, match=cause):
        read_pt(tmp_path / "a.pt")
    assert set(torch.serialization.get_safe_globals()) == set(allowed)
