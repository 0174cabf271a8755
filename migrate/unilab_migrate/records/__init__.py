"""The pure mapper from old records to current ones."""
