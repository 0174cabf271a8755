"""What a run does with replay between storing and training: saving and rescaling."""
