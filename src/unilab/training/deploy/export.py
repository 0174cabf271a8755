"""A policy as a file that runs without this library."""

import io
import logging
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from unilab.rl.contracts.errors import SettingError, UnilabError
from unilab.rl.logging.files import written_whole
from unilab.rl.runtime.run_folder.log_folder import number_of
from unilab.training.deploy.network import Part, PolicyNetwork
from unilab.training.deploy.policy import load
from unilab.training.envs import Env
from unilab.training.run_folder import BEST_FILE, user_path

# A file's bytes, and what they do once they have been read back.
Exported = tuple[bytes, Callable[..., Any]]

_TRACED_ROWS, _CHECKED_ROWS, _CHECKED_STEPS = 3, (1, 64), 3
_TOLERANCE = 1e-3


class ExportError(UnilabError):
    """A policy that a format cannot hold, or whose file would act differently."""


def export(
    run: str | Path,
    output: str | Path,
    *,
    env: Env | None = None,
    task: str | None = None,
    config_dir: str | Path | None = None,
    overrides: Sequence[str] = (),
) -> Path:
    """Write a run's policy to a file, after checking that the file takes the same actions.

    The file takes a batch of the env's observations and gives the env's actions, so it holds
    the normaliser and the action bounds. The other arguments are those of `load`.

    Args:
        run: A run folder or a checkpoint.
        output: The suffix picks the format: `.onnx`, `.pt2`, or `.pt` for TorchScript.
    """
    path = user_path(output)
    convert = _converter_for(path)
    network = load(run, env=env, task=task, config_dir=config_dir, overrides=overrides).network
    generator = torch.Generator().manual_seed(0)
    example = _observations(network, _TRACED_ROWS, generator)
    try:
        with _quietly(), torch.no_grad():
            data, exported = convert(
                network, (*example, *network.actor.initial_state(_TRACED_ROWS))
            )
            for rows in _CHECKED_ROWS:
                _check(network, exported, rows, generator)
    except ExportError as error:
        raise ExportError(f"{path} was not written: {error}") from None
    except Exception as error:  # Each exporter has errors of its own, and runs the user's model.
        cause = str(error).strip().partition("\n")[0]
        raise ExportError(
            f"{path} was not written: this policy cannot be exported as {path.suffix}: {cause}"
        ) from error
    try:
        with written_whole(path) as file:
            file.write(data)
    except OSError as error:
        raise ExportError(f"cannot write to the folder {path.parent}: {error.strerror}") from None
    return path


def _converter_for(path: Path) -> Callable[[PolicyNetwork, tuple[Tensor, ...]], Exported]:
    converters = {".onnx": _onnx, ".pt2": _pt2, ".pt": _torchscript}
    if (suffix := path.suffix.lower()) not in converters:
        raise SettingError(f"{path} needs a suffix: .onnx, .pt2, or .pt for TorchScript")
    if suffix == ".onnx" and not find_spec("onnxruntime"):
        raise SettingError("an ONNX file is checked by running it: pip install onnxruntime")
    if number_of(path) is not None or path.name == BEST_FILE:
        raise SettingError(f"{path} is named like a checkpoint: choose another name")
    if suffix == ".pt" and path.exists() and not _is_torchscript(path):
        raise SettingError(f"{path} exists, and is not an exported policy: choose another name")
    return converters[suffix]


def _is_torchscript(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def _torchscript(network: PolicyNetwork, example: tuple[Tensor, ...]) -> Exported:
    if not hasattr(torch.jit, "trace"):
        raise ExportError(
            f"torch {torch.__version__} has no TorchScript. Export as .pt2 or .onnx, "
            "or with a torch before 2.16"
        )
    file = io.BytesIO()
    torch.jit.save(torch.jit.trace(network, example, check_trace=False), file)
    return file.getvalue(), torch.jit.load(io.BytesIO(file.getvalue()))


def _program(network: PolicyNetwork, example: tuple[Tensor, ...]) -> Any:
    batch = torch.export.Dim("batch", max=2**31 - 1)  # With no limit, torch 2.7 cannot slice rows.
    axes = [{0 if index < len(network.parts) else 1: batch} for index in range(len(example))]
    program = torch.export.export(network, example, dynamic_shapes=(tuple(axes),), strict=False)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It would give away this machine's paths.
    return program


def _pt2(network: PolicyNetwork, example: tuple[Tensor, ...]) -> Exported:
    file = io.BytesIO()
    torch.export.save(_program(network, example), file)
    return file.getvalue(), torch.export.load(io.BytesIO(file.getvalue())).module()


def _onnx(network: PolicyNetwork, example: tuple[Tensor, ...]) -> Exported:
    import onnxruntime

    state = "hc"[: len(example) - len(network.parts)]
    names = [*(part.name for part in network.parts), *(f"{name}_in" for name in state)]
    program: Any = torch.onnx.export(
        _program(network, example),
        input_names=names,
        output_names=["actions", *(f"{name}_out" for name in state)],
        dynamo=True,
        verbose=False,
    )
    model = program.model_proto
    for value in (*model.graph.input, *model.graph.output, *model.graph.value_info):
        for axis in value.type.tensor_type.shape.dim:
            if axis.dim_param.isidentifier():  # torch makes up a name for the one free axis.
                axis.dim_param = "batch"
    data = model.SerializeToString()
    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])

    def run(*inputs: Tensor) -> tuple[Tensor, ...]:
        arrays = {name: tensor.numpy() for name, tensor in zip(names, inputs, strict=True)}
        return tuple(map(torch.from_numpy, session.run(None, arrays)))

    return data, run


def _check(
    network: PolicyNetwork, exported: Callable[..., Any], rows: int, generator: torch.Generator
) -> None:
    """Several steps, each side with its own state, at another batch size than was traced."""
    ours = theirs = network.actor.initial_state(rows)
    for _ in range(_CHECKED_STEPS):
        observations = _observations(network, rows, generator)
        expected, *ours = _as_tuple(network(*observations, *ours))
        actions, *theirs = _as_tuple(exported(*observations, *theirs))
        if actions.shape != expected.shape:
            raise ExportError(f"its actions have shape {tuple(actions.shape)} for {rows} rows")
        gap = (actions - expected).abs().max().item()
        if not gap <= _TOLERANCE * max(expected.abs().max().item(), 0.01):
            raise ExportError(f"its actions are up to {gap:.3g} away from the policy's")


def _as_tuple(outputs: Any) -> tuple[Tensor, ...]:
    return (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)


def _observations(network: PolicyNetwork, rows: int, generator: torch.Generator) -> list[Tensor]:
    """Like those of training, if a normaliser knows them: far from there, actions saturate."""
    widths = [part.width for part in network.parts]
    values = torch.randn(rows, sum(widths), generator=generator)
    for module in network.modules():
        if type(module).__name__ == "ImageModel":
            values = (64 * values + 128).clamp(0, 255)
        mean, std = getattr(module, "_mean", None), getattr(module, "_std", None)
        if isinstance(mean, Tensor) and isinstance(std, Tensor) and mean.numel() == sum(widths):
            values = values * std + mean
            break
    return [
        _choices(part, rows, generator) if part.counts else columns.reshape(rows, *part.shape)
        for part, columns in zip(
            network.parts, map(Tensor.contiguous, values.split(widths, dim=1)), strict=True
        )
    ]


def _choices(part: Part, rows: int, generator: torch.Generator) -> Tensor:
    drawn = torch.randint(2**31, (rows, len(part.counts)), generator=generator)
    return (drawn % torch.tensor(part.counts) + torch.tensor(part.starts)).view(rows, *part.shape)


@contextmanager
def _quietly() -> Iterator[None]:
    """Exporters warn of much that might go wrong. The check finds what has."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)
