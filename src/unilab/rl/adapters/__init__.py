"""Glue for other libraries' protocols."""
