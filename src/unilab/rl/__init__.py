"""Contracts, algorithms, adapters and the training runtime."""
