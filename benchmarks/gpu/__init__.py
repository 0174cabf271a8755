"""`make gpu`: all that needs a real GPU, in one run."""
