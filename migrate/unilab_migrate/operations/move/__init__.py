"""Moves packages, modules and names, in imports and wherever a dotted path is a value."""
