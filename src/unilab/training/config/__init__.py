"""Settings: their types and limits, where they come from, and how a run stores them."""
