"""torch.compile for a learner's losses, with a way back to eager kernels."""

import functools
import threading
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

from unilab.rl.algos.common import branches

Function = TypeVar("Function", bound=Callable[..., Any])

_thread = threading.local()


class Compiler:
    """Compiles one learner's functions as they are first called. After a failure, it stops."""

    def __init__(self, dynamic: bool | None) -> None:
        self._dynamic = dynamic
        self._compiled: dict[Callable[..., Any], Callable[..., Any]] = {}
        self.works = True

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not self.works:
            return function(*args, **kwargs)
        if function not in self._compiled:
            self._compiled[function] = torch.compile(function, dynamic=self._dynamic)
        try:
            return self._compiled[function](*args, **kwargs)
        except RuntimeError as error:
            # The compiler's own errors come before any kernel has run.
            if not type(error).__module__.startswith(("torch._dynamo", "torch._inductor")):
                raise
            self.works = False
            cause = str(error).strip().partition("\n")[0]
            warnings.warn(
                f"torch.compile failed, so training goes on without: {cause}", stacklevel=2
            )
        return function(*args, **kwargs)

    def whole(self, function: Function) -> Function:
        """`function` as one compiled unit, or as its `fusable` parts where those can overlap."""

        @functools.wraps(function)
        def run(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling():
                return function(*args, **kwargs)
            if not branches.in_use():
                return self.call(function, *args, **kwargs)
            before, _thread.compiler = getattr(_thread, "compiler", None), self
            try:
                return function(*args, **kwargs)
            finally:
                _thread.compiler = before

        return cast(Function, run)


def fusable(function: Function) -> Function:
    """Marks a part of a loss that has no branches, to be compiled when the loss is."""

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        compiler = None if torch.compiler.is_compiling() else getattr(_thread, "compiler", None)
        if compiler is None:
            return function(*args, **kwargs)
        return compiler.call(function, *args, **kwargs)

    return cast(Function, run)
