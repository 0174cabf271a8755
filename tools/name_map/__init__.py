"""Regenerates the name map's derived data and its docs page: `python -m tools.name_map --help`."""
