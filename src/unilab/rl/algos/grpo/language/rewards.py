"""Call reward functions that were written for TRL or for slime, and check what they give."""

import asyncio
import copy
import functools
import inspect
import logging
import math
import reprlib
import threading
import traceback
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from unilab.rl.algos.grpo.language.prompts import Prompt
from unilab.rl.contracts.errors import UnilabError
from unilab.rl.contracts.sample import Sample

logger = logging.getLogger(__name__)

_TRL_ARGUMENTS = ("prompts", "completions", "completion_ids")


class RewardError(UnilabError, ValueError):
    """A reward function that cannot be called, fails, or gives what is no reward."""


@dataclass
class Reward:
    """TRL's `f(prompts, completions, **columns)`, or slime's `f(args, sample)`. Either may be
    async. `key` picks the entry of a reward that is a dict."""

    function: Callable[..., Any]
    args: SimpleNamespace
    key: str | None = None

    def __post_init__(self) -> None:
        self.name = getattr(self.function, "__name__", type(self.function).__name__)
        if not callable(self.function):
            raise RewardError(f"a reward must be a function, not {reprlib.repr(self.function)}")
        self._parameters = inspect.signature(self.function).parameters
        names = list(self._parameters)
        first_two = [p.kind for p in self._parameters.values()][:2]
        self.is_slimes = (
            len(first_two) == 2
            and max(first_two) <= inspect.Parameter.POSITIONAL_OR_KEYWORD
            and names[0] not in _TRL_ARGUMENTS
            and (names[0].strip("_") in ("args", "") or names[1] in ("sample", "samples"))
        )

    def check(self, columns: Collection[str]) -> None:
        """Refuse a function that needs what these prompts cannot give it."""
        offered = [*_TRL_ARGUMENTS, *columns]
        for name, parameter in {} if self.is_slimes else self._parameters.items():
            is_named = parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if is_named and parameter.default is parameter.empty and name not in offered:
                raise RewardError(
                    f"the reward {self.name} needs {name!r}, and can be given only "
                    f"{', '.join(offered)}. Add that column to the prompts, or write the reward "
                    "as f(prompts, completions, **columns) or f(args, sample)"
                )

    def __call__(self, samples: list[Sample], prompts: list[Prompt]) -> list[float | None]:
        """A reward for each sample, or None where the function says that it does not apply."""
        try:
            values = self._as_slime(samples) if self.is_slimes else self._as_trl(samples, prompts)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            raise RewardError(
                f"the reward {self.name} raised {type(error).__name__}: {error} "
                f"({frame.filename}, line {frame.lineno})"
            ) from error
        values = values.tolist() if hasattr(values, "tolist") else values
        if not isinstance(values, Sequence) or isinstance(values, str):
            raise RewardError(
                f"the reward {self.name} must return a list with a number for each completion, "
                f"not {reprlib.repr(values)}"
            )
        if len(values) != len(samples):
            raise RewardError(
                f"the reward {self.name} gave {len(values)} values for {len(samples)} completions"
            )
        return list(map(self._number, values, samples, prompts))

    def _as_slime(self, samples: list[Sample]) -> Any:
        if list(self._parameters)[1] == "samples":
            return _awaited([self.function(self.args, samples)])[0]
        return _awaited([self.function(self.args, sample) for sample in samples])

    def _as_trl(self, samples: list[Sample], prompts: list[Prompt]) -> Any:
        given = {
            # Copies, as a function may change what it is given, and rows come round again.
            **{
                name: [copy.deepcopy(p.columns[name]) for p in prompts]
                for name in prompts[0].columns
            },
            "prompts": [copy.deepcopy(prompt.prompt) for prompt in prompts],
            "completions": [
                s.response
                if isinstance(p.prompt, str)
                else [{"role": "assistant", "content": s.response}]
                for s, p in zip(samples, prompts, strict=True)
            ],
            "completion_ids": [s.tokens[len(s.tokens) - s.response_length :] for s in samples],
        }
        if not any(p.kind is p.VAR_KEYWORD for p in self._parameters.values()):
            given = {name: value for name, value in given.items() if name in self._parameters}
        result = _awaited([self.function(**given)])[0]
        return list(result) if isinstance(result, Iterator) else result

    def _number(self, value: Any, sample: Sample, prompt: Prompt) -> float | None:
        if value is None:
            return None
        with suppress(TypeError, ValueError, LookupError, OverflowError):
            picked = value[self.key] if isinstance(value, Mapping) else value
            if not isinstance(picked, str | bytes) and math.isfinite(number := float(picked)):
                return number
        advice = "; rollout.reward_key picks from a dict" if isinstance(value, Mapping) else ""
        raise RewardError(
            f"the reward {self.name} gave {reprlib.repr(value)}, which is not a finite number, for "
            f"the completion {reprlib.repr(sample.response)} of {prompt.place}{advice}"
        )


def give_rewards(rewards: Sequence[Reward], samples: list[Sample], prompts: list[Prompt]) -> None:
    """Set each sample's reward to the sum of those that apply to it, or remove it if none does."""
    columns = [reward(samples, prompts) for reward in rewards]
    unscored = []
    for at, (sample, prompt) in enumerate(zip(samples, prompts, strict=True)):
        if values := [value for column in columns if (value := column[at]) is not None]:
            sample.reward = math.fsum(values)
        elif all(reward.is_slimes for reward in rewards):
            # Only TRL gives None a meaning. In slime's form it is a missing `return`.
            raise RewardError(f"no reward gave a number for a completion of {prompt.place}")
        else:
            sample.remove_sample = True
            unscored.append(prompt.place)
    if unscored:
        message = "Left out %d of %d completions, for which every reward is None, such as one of %s"
        logger.warning(message, len(unscored), len(samples), unscored[0])


def _awaited(results: list[Any]) -> list[Any]:
    """The results, with the awaitable ones awaited side by side."""
    if not any(map(inspect.isawaitable, results)):
        return results

    async def gather(calls: Iterable[Awaitable[Any]]) -> list[Any]:
        return await asyncio.gather(*calls)

    return asyncio.run_coroutine_threadsafe(gather(results), _event_loop()).result()


@functools.cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One for good, as a reward may keep a session. On a thread, as a notebook has its own."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="rewards", daemon=True).start()
    return loop
