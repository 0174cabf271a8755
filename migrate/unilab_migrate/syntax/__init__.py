"""One reader for each kind of file. Each yields fragments for the rules."""
