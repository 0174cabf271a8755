"""What Python names and expressions stand for, across the files of a project."""
