"""Soft actor-critic with categorical critics."""
