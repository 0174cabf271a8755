"""Where settings stand in YAML, interpolations and overrides."""
