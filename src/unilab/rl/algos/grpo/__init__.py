"""Group-relative policy optimisation on Ray."""
