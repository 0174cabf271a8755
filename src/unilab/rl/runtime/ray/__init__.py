"""Ray actors, placement and transport. The only package that imports Ray."""
