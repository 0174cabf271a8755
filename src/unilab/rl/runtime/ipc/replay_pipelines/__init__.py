"""Where replay is stored and sampled."""
