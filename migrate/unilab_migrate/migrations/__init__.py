"""The built-in migrations: what is particular to each library."""
