"""`uni_rl.*` becomes `unilab.rl.*`, one name at a time."""
