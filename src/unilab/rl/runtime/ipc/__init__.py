"""Data shared between the learner and its collectors."""
