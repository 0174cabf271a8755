"""Collectors, which step the envs, and the ways that a learner reaches them."""
