"""Answers recursive queries by iterating to a fixed point, within one budget of work."""

from collections.abc import Callable, Hashable

from unilab_migrate.analysis.python.values import CIRCULAR, GAVE_UP, Value, bounded, size

# A query that needs more than these is given up, and its site is reported.
MAX_DEPTH = 80
MAX_ROUNDS = 10
#: A step costs one unit, and one more for each part of the value that it gives.
MAX_QUERY_COST = 30_000
#: The budget starts here and grows with each new query. So all work is linear in the size of the
#: code, and easy queries are still answered after hard ones have spent the rest.
FIRST_BUDGET = 300_000
BUDGET_PER_QUERY = 100


class _TooFar(Exception):
    pass


class Solver:
    def __init__(self) -> None:
        self._settled: dict[Hashable, Value] = {}
        self._last_round: dict[Hashable, Value] = {}
        self._this_round: dict[Hashable, Value] = {}
        self._open: set[Hashable] = set()
        self._assumed: dict[Hashable, Value] = {}
        self._budget = FIRST_BUDGET
        #: What the current query must leave of the budget.
        self._reserve = 0

    def answer(self, key: Hashable, work: Callable[[], Value]) -> Value:
        for known in (self._settled, self._this_round):
            if key in known:
                return known[key]
        if not self._open:
            return self._settle(key, work)
        if key in self._open:
            return self._assumed.setdefault(key, self._last_round.get(key, CIRCULAR))
        if len(self._open) >= MAX_DEPTH:
            raise _TooFar
        self._open.add(key)
        value = self._step(key, work)
        self._open.remove(key)
        return value

    def _step(self, key: Hashable, work: Callable[[], Value]) -> Value:
        if self._budget <= self._reserve:
            raise _TooFar
        self._budget -= 1
        self._this_round[key] = value = bounded(work())
        self._budget -= size(value)
        return value

    def _settle(self, key: Hashable, work: Callable[[], Value]) -> Value:
        self._budget = max(self._budget, 0) + BUDGET_PER_QUERY
        self._reserve = max(self._budget - MAX_QUERY_COST, 0)
        try:
            for _ in range(MAX_ROUNDS):
                self._open, self._assumed = {key}, {}
                value = self._step(key, work)
                if all(self._this_round[each] == held for each, held in self._assumed.items()):
                    self._settled.update(self._this_round)
                    return value
                self._last_round, self._this_round = self._this_round, {}
        except (_TooFar, RecursionError):
            pass
        finally:
            self._open, self._last_round, self._this_round = set(), {}, {}
        return self._settled.setdefault(key, GAVE_UP)
