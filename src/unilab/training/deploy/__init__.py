"""A trained policy outside its run: loaded to act, or exported to a file."""
