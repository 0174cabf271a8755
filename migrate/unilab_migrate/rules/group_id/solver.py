"""Answers questions that depend on each other, and on themselves, within fixed limits."""

from collections.abc import Callable, Hashable

from unilab_migrate.rules.group_id.values import CIRCULAR, GAVE_UP, Value

# A trail that needs more than this is given up, and its site is reported.
MAX_DEPTH = 80
MAX_STEPS = 5000
MAX_ROUNDS = 10


class _TooFar(Exception):
    pass


class Solver:
    """A question that meets itself gets its last answer, and is asked again until that holds."""

    def __init__(self) -> None:
        self._settled: dict[Hashable, Value] = {}
        self._last_round: dict[Hashable, Value] = {}
        self._this_round: dict[Hashable, Value] = {}
        self._open: set[Hashable] = set()
        self._assumed: dict[Hashable, Value] = {}

    def answer(self, key: Hashable, work: Callable[[], Value]) -> Value:
        for known in (self._settled, self._this_round):
            if key in known:
                return known[key]
        if not self._open:
            return self._settle(key, work)
        if key in self._open:
            return self._assumed.setdefault(key, self._last_round.get(key, CIRCULAR))
        if len(self._open) >= MAX_DEPTH or len(self._this_round) >= MAX_STEPS:
            raise _TooFar
        self._open.add(key)
        self._this_round[key] = value = work()
        self._open.remove(key)
        return value

    def _settle(self, key: Hashable, work: Callable[[], Value]) -> Value:
        try:
            for _ in range(MAX_ROUNDS):
                self._open, self._assumed = {key}, {}
                self._this_round[key] = value = work()
                if all(self._this_round[each] == held for each, held in self._assumed.items()):
                    self._settled.update(self._this_round)
                    return value
                self._last_round, self._this_round = self._this_round, {}
        except (_TooFar, RecursionError):
            pass
        finally:
            self._open, self._last_round, self._this_round = set(), {}, {}
        return self._settled.setdefault(key, GAVE_UP)
