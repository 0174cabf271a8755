"""Pack sequences into one row, in which a prefix that they share is computed once.

In sorted order, a sequence shares the most with the one before it. So each adds only its own
ending to the row, and attends along its path: the positions in the row of all its tokens. That
covers a prompt's rollouts, a system prompt, and the turns of one conversation alike.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

# Attention copies the keys along each path, so paths are limited too: to this many budgets.
_PATH_BUDGETS = 16


@dataclass
class Pack:
    members: list[int] = field(default_factory=list)  # Indices of the sequences.
    paths: list[np.ndarray] = field(default_factory=list)
    shared: list[int] = field(default_factory=list)  # How much of each path was there before.
    size: int = 0
    path_tokens: int = 0

    def add(self, member: int, length: int, shared: int) -> None:
        own = np.arange(self.size, self.size + length - shared)
        self.paths.append(np.concatenate([self.paths[-1][:shared], own]) if shared else own)
        self.members.append(member)
        self.shared.append(shared)
        self.size += len(own)
        self.path_tokens += length

    def has_room(self, length: int, shared: int, budget: int) -> bool:
        first, new = len(self.paths[0]), length - shared
        # A prompt that nearly fills the budget is the one most worth sharing.
        limit = first + budget if shared > max(new, budget // 2) else budget
        fits = self.size + new <= limit and self.path_tokens + length <= _PATH_BUDGETS * limit
        return fits or not new

    def row(self, values: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The parts of the packed row, given a value for each token of each sequence."""
        return [values[at][start:] for at, start in zip(self.members, self.shared, strict=True)]

    def positions(self) -> list[np.ndarray]:
        pairs = zip(self.shared, self.paths, strict=True)
        return [np.arange(start, len(path)) for start, path in pairs]


def pack(
    sequences: Sequence[np.ndarray], budget: int, routes: Sequence[np.ndarray] | None = None
) -> Iterator[Pack]:
    """Rows of about `budget` tokens. Tokens with different `routes` are not the same tokens."""
    current = Pack()
    for at in sorted(range(len(sequences)), key=lambda at: sequences[at].tobytes()):
        length, shared = len(sequences[at]), 0
        if current.members:
            before = current.members[-1]
            columns = [sequences] if routes is None else [sequences, routes]
            shared = min(_common_prefix(column[before], column[at]) for column in columns)
            if not current.has_room(length, shared, budget):
                yield current
                current, shared = Pack(), 0
        current.add(at, length, shared)
    if current.members:
        yield current


def _common_prefix(first: np.ndarray, second: np.ndarray) -> int:
    length = min(len(first), len(second))
    differences = np.nonzero(first[:length] != second[:length])[0]
    return int(differences[0]) if len(differences) else length
