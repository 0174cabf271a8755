"""The `unilab` command. Each subcommand imports its work, so that `--help` stays quick."""

import json
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import click

from unilab.rl.contracts.errors import SettingError, UnilabError, is_out_of_memory
from unilab.rl.runtime.distributed.context import current_dp_rank
from unilab.rl.runtime.process.startup import exit_quickly

_PATH = click.Path(path_type=Path)
_ENV_HELP = "A Gymnasium id, or an env factory as module:name."
_TASK = click.option("--task", metavar="NAME/SIM", help="A simulator's task, in place of --env.")
_CONFIG_DIR = click.option(
    "--config-dir", type=_PATH, metavar="DIR", help="A project's own Hydra configs, for --task."
)
_MODEL = click.option("--model", metavar="NAME", help="GRPO: a language model's name or folder.")
_PROMPTS = click.option(
    "--prompts", metavar="FILE", help="GRPO: JSON Lines, with a prompt in each."
)
_REWARD = click.option(
    "--reward", multiple=True, metavar="MODULE:NAME", help="GRPO: a function. Several add up."
)


def _complete_env(_context: click.Context, _option: click.Parameter, start: str) -> list[str]:
    import gymnasium

    return [name for name in gymnasium.registry if name.lower().startswith(start.lower())]


def _complete_key(context: click.Context, _option: click.Parameter, start: str) -> list[str]:
    from unilab.training.config import schema
    from unilab.training.config.merge import setting_types

    algos = [algo] if (algo := context.params.get("algo")) else schema.ALGORITHMS
    keys = {key for algo in algos for key, _ in setting_types(schema.root(algo))}
    return sorted(f"{key}=" for key in keys if "." in key and key.startswith(start))


_OVERRIDES = click.argument(
    "overrides", nargs=-1, metavar="[KEY=VALUE]...", shell_complete=_complete_key
)


def _print_version(context: click.Context, _option: click.Parameter, asked: bool) -> None:
    if asked:
        from unilab.rl.runtime.checkpoint import provenance

        versions = provenance()
        click.echo(f"unilab, version {versions['unilab_version']}")
        if simulator := versions.get("simulator_version"):
            click.echo(f"simulator suite, version {simulator}")
        context.exit()


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_version,
    help="Show the version and exit.",
)
def main() -> None:
    """Train, evaluate, export and compare reinforcement learning runs."""
    exit_quickly()


@main.command(short_help="Train a policy, and write a run folder.")
@click.option("--algo", type=click.Choice(["ppo", "appo", "sac", "flashsac", "grpo"], False))
@click.option("--env", metavar="ENV", shell_complete=_complete_env, help=_ENV_HELP)
@_TASK
@_CONFIG_DIR
@_MODEL
@_PROMPTS
@_REWARD
@click.option("--config", type=_PATH, metavar="FILE", help="A YAML file, or a run_config.json.")
@click.option("--resume", type=_PATH, help="A run folder or checkpoint to go on from.")
@click.option("--print-config", is_flag=True, help="Print every setting as YAML, and stop.")
@_OVERRIDES
def train(print_config: bool, **request: Any) -> None:
    """Train a policy, and write a run folder.

    \b
    unilab train --algo sac --env Pendulum-v1
    unilab train --algo ppo --env my_env:make algo.seed=3
    unilab train --algo ppo --task go2_joystick_flat/mujoco
    unilab train --algo grpo --model MODEL --prompts prompts.jsonl --reward rewards:score
    """
    config = request["config"]
    record = config if config and config.match("run_config*.json") else None
    _import_from_working_folder(request["resume"], record)
    with _plain_errors():
        if print_config:
            import yaml

            from unilab.training.config.record import literal, with_paths_as_text
            from unilab.training.plan import plan_run

            with redirect_stdout(sys.stderr):  # This may make an env, which may print.
                plan = plan_run(**request)
            settings = literal(with_paths_as_text(plan.public), plan.variables)
            text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
            click.echo(text.encode(), nl=False)
        else:
            from unilab.training.train import train

            train(**request)


@main.command("eval", short_help="Measure a policy's return.")
@click.argument("run", type=_PATH, metavar="RUN_OR_CHECKPOINT")
@click.option(
    "--episodes", type=click.IntRange(1), metavar="N", help="[default: 20, or GRPO's prompts]"
)
@click.option(
    "--env", metavar="ENV", shell_complete=_complete_env, help=f"{_ENV_HELP}  [default: the run's]"
)
@_TASK
@_CONFIG_DIR
@_MODEL
@_PROMPTS
@_REWARD
@click.option("--seed", type=int, default=0, show_default=True, help="Picks the episodes.")
@click.option("--video", type=_PATH, metavar="FILE", help="Record the first episode as MP4.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@_OVERRIDES
def evaluate(as_json: bool, **request: Any) -> None:
    """Measure a policy's return, without exploration noise."""
    _import_from_working_folder(request["run"])
    # Whatever an env prints must not get mixed into the result.
    with _plain_errors(), redirect_stdout(sys.stderr):
        from unilab.training.evaluate import evaluate

        result = evaluate(**request)
    sentence = "Return {mean_return:.2f} (std {std_return:.2f}) over {episodes} episodes"
    click.echo(json.dumps(result) if as_json else sentence.format(**result))


@main.command(short_help="Write a policy as ONNX, .pt2 or TorchScript.")
@click.argument("run", type=_PATH, metavar="RUN_OR_CHECKPOINT")
@click.option(
    "-o", "--output", type=_PATH, metavar="FILE", required=True, help="Ends in .onnx, .pt2 or .pt."
)
@click.option(
    "--env", metavar="ENV", shell_complete=_complete_env, help=f"{_ENV_HELP}  [default: the run's]"
)
@_TASK
@_CONFIG_DIR
@_OVERRIDES
def export(**request: Any) -> None:
    """Write a policy to a file that takes the env's observations and gives its actions.

    The file is first checked against the policy.
    """
    _import_from_working_folder(request["run"])
    with _plain_errors():
        from unilab.training.deploy.export import export

        _say(f"Wrote {export(**request)}, which takes the same actions as the policy")


@main.command(short_help="Check whether two runs agree, or compare many.")
@click.argument("runs", type=_PATH, nargs=-1, required=True, metavar="RUN RUN...")
@click.option("--many", is_flag=True, help="Compare returns by group, even of one or two runs.")
@click.option("--plot", type=_PATH, metavar="FILE", help="Draw the curves as PNG, SVG or PDF.")
@click.option(
    "--tolerance",
    type=float,
    default=1e-4,
    show_default=True,
    help="How far numbers may be apart, relative and absolute.",
)
@click.option(
    "--return-tolerance",
    type=float,
    help="Judge only by final returns, which may be this far apart. For asynchronous runs.",
)
def compare(runs: tuple[Path, ...], many: bool, plot: Path | None, **request: Any) -> None:
    """Check whether two runs gave the same results, or compare the returns of many.

    For two, shows the differences in config, and the first in curves and weights. Exits with 0
    if the results agree, 1 if they differ, and 2 if they cannot be compared.

    More are grouped by config, seeds aside, and compared by return against env steps.
    """
    if many or len(runs) > 2:
        source = click.get_current_context().get_parameter_source
        if any(source(name) is not click.core.ParameterSource.DEFAULT for name in request):
            raise click.UsageError("a tolerance applies only to the verdict on two runs")
        _compare_many(runs, plot)
        return
    if len(runs) < 2:
        raise click.UsageError("name a second run, or add --many")
    with _plain_errors(status=2):
        from unilab.training.compare import compare
        from unilab.training.compare.report import print_comparison

        comparison = compare(*runs, **request)
        print_comparison(comparison)
        if plot:
            from unilab.training.compare.plot import plot_comparison

            plot_comparison(comparison, plot)
    sys.exit(0 if comparison.same else 1)


def _compare_many(runs: tuple[Path, ...], plot: Path | None) -> None:
    with _plain_errors(status=2):
        from unilab.training.compare import compare_many
        from unilab.training.compare.report import print_overview

        overview = compare_many(runs)
        print_overview(overview)
        if plot:
            from unilab.training.compare.plot import plot_overview

            plot_overview(overview, plot)


def _import_from_working_folder(*opened: Path | None) -> None:
    """As `python -m` does, so that `--env my_env:make` finds ./my_env.py, but never from a run."""
    paths = [Path(os.path.expanduser(path)).absolute() for path in opened if path]
    runs = [(path if path.is_dir() else path.parent).resolve() for path in paths]
    is_in_run = any(Path.cwd().is_relative_to(run) for run in runs)
    if not is_in_run:
        sys.path.append(os.getcwd())  # Last, to shadow nothing.
    elif "PYTHONSAFEPATH" not in os.environ:
        os.environ["PYTHONSAFEPATH"] = "1"  # Nor may the processes that we start.
        click.get_current_context().call_on_close(lambda: os.environ.pop("PYTHONSAFEPATH"))


@contextmanager
def _plain_errors(status: int = 1) -> Iterator[None]:
    """Users' mistakes end in one message. A fault in code, theirs or ours, keeps its traceback."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say(f"Warning: {message}")
            yield
    except (UnilabError, OSError) as error:
        from unilab.rl.logging.progress import closed_outputs

        if isinstance(error, BrokenPipeError) and closed_outputs():
            raise  # click ends quietly on this. Any other broken pipe may be the env's.
        _say(f"Error: {error}")
        sys.exit(2 if isinstance(error, SettingError) else status)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        _say(f"Error: the networks, batches or envs do not fit in memory: {error}")
        sys.exit(status)
    except KeyboardInterrupt:
        if not current_dp_rank():
            _say("Interrupted")
        sys.exit(130)
    except Exception as error:
        from unilab.training.simulator import run_complete

        if not isinstance(error, run_complete()):
            raise
        _say(
            f"Error: the env raised RunComplete({error}), which ends only PPO training on one rank"
        )
        sys.exit(status)


def _say(text: str) -> None:
    from unilab.rl.logging.progress import printable, surviving_closed_output

    with surviving_closed_output():
        click.echo(printable(click.unstyle(text)), err=True)
