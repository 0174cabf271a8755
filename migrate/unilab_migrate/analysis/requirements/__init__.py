"""Which libraries a project uses, and at which versions."""
