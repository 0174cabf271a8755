"""Simulator device binding and picklable env factories."""
