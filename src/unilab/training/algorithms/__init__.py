"""How `unilab train` and `unilab eval` drive each algorithm. See `job.Algorithm`."""
