"""Loggers, the metric schema and traces."""
