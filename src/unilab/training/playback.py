"""Running a checkpoint's actor alone. Its critic need not fit the env."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from torch import Tensor, nn

from unilab.rl.contracts.driver import EnvDriver
from unilab.rl.runtime.checkpoint import CheckpointError
from unilab.training.plan import Plan


class Actor(nn.Module):
    """An algorithm's deterministic actor with its normaliser, in the units that it trained in."""

    #: The env's observation groups that it reads.
    groups: Sequence[str] = ("obs",)

    def forward(self, groups: Mapping[str, Tensor], *state: Tensor) -> tuple[Tensor, ...]:
        """The actions, and then the next state."""
        raise NotImplementedError

    def initial_state(self, rows: int) -> list[Tensor]:
        """A recurrent actor's state at an episode's start, each as (layers, rows, width)."""
        return []


def load_weights(module: nn.Module, plan: Plan, part: str) -> None:
    """Load one part of the plan's checkpoint for inference."""
    try:
        module.load_state_dict((plan.state or {}).get(part) or {})
    except (RuntimeError, TypeError) as error:
        cause = [line.strip() for line in str(error).splitlines()][:2][-1]
        env = plan.cfg["training"]["task_name"] or "its env"
        raise CheckpointError(
            f"the {part} in {plan.checkpoint} does not fit {env}: {cause}"
        ) from error
    module.eval()


def play_policy(
    driver: EnvDriver, policy: Callable[[Tensor, Tensor], Tensor]
) -> Iterator[tuple[Tensor, Tensor]]:
    """Each step's reward and done, from fresh episodes on. `policy` is given both inputs."""
    obs, critic = driver.reset()
    while True:
        step = driver.step(policy(obs, critic))
        obs, critic = step.obs, step.critic
        yield step.reward, step.done
