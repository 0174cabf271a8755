"""Data-parallel ranks: identity, launch, CPU shares and gradient sync."""
