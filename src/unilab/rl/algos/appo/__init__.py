"""Asynchronous PPO with V-trace."""
