"""Find files, plan edits, apply them and undo them."""
