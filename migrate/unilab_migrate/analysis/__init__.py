"""Answers questions about a project. It edits nothing, and knows no library."""
