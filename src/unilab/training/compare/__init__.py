"""Whether two runs gave the same results."""

from unilab.training.compare.verdict import Comparison, compare

__all__ = ["Comparison", "compare"]
