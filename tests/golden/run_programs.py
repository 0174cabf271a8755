"""Run several seeded programs in one interpreter, and print what each printed.

Usage: run_programs.py FOLDER '{"name": ["program.py", "--seed", "3"], ...}'
"""

import contextlib
import hashlib
import io
import json
import runpy
import sys
from pathlib import Path

import torch


def rounding():
    """A digest of how this machine's kernels round. Where it is equal, runs repeat to the bit."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    x = torch.randn(192, 32)
    weight = torch.nn.init.orthogonal_(torch.empty(32, 32)).requires_grad_()
    hidden = torch.nn.functional.elu(x @ weight)
    (hidden.exp().add(1).log() + hidden.tanh()).log_softmax(-1).std().backward()
    digest = hashlib.sha256(weight.grad.numpy().tobytes()).hexdigest()[:16]
    return f"torch {torch.__version__} {digest}"


def printed_by(folder, program, *arguments):
    sys.argv = [program, *arguments]
    with contextlib.redirect_stdout(io.StringIO()) as output:
        runpy.run_path(str(Path(folder, program)), run_name="__main__")
    return {"rounding": rounding(), **json.loads(output.getvalue())}


if __name__ == "__main__":
    folder, commands = sys.argv[1], json.loads(sys.argv[2])
    sys.path.insert(0, folder)
    print(json.dumps({name: printed_by(folder, *command) for name, command in commands.items()}))
