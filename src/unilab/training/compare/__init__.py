"""Whether two runs gave the same results, and how many runs did."""

from unilab.training.compare.groups import Overview, compare_many
from unilab.training.compare.verdict import Comparison, compare

__all__ = ["Comparison", "Overview", "compare", "compare_many"]
