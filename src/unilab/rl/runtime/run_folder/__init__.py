"""What a run keeps in its log folder, and who may write there."""
