"""Reinforcement learning on one machine or on Ray."""

__version__ = "1.4.0+rl"
