import subprocess
import sys

import pytest

from unilab.process_context import visible_cuda_entries


@pytest.mark.parametrize(
    ("text", "entries"),
    [
        ("", ()),
        ("-1", ()),
        ("3", ("3",)),
        (" 2, 0,", ("2", "0")),
        ("0,2,-1,1", ("0", "2")),
        ("GPU-8932f937,MIG-GPU-8932f937/1/0", ("GPU-8932f937", "MIG-GPU-8932f937/1/0")),
    ],
)
def test_entries_are_opaque_tokens_in_order(text, entries, monkeypatch):
    assert visible_cuda_entries(text) == entries
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", text)
    assert visible_cuda_entries() == entries


def test_the_light_modules_load_neither_torch_nor_tensordict():
    program = """
import sys
import unilab, unilab.process_context, unilab.rl, unilab.rl.runtime, unilab.rl.contracts.probe
from unilab.rl.runtime.distributed import affinity, context, launcher
print(sorted({"torch", "tensordict", "numpy", "ray"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
