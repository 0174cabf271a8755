"""The changes that migrations are made of. They know no library."""
