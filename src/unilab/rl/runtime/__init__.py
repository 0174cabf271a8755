"""Processes, devices, storage and everything else that runs an algorithm."""
