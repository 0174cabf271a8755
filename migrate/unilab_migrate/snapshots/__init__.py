"""Records the first optimiser steps of any torch program, and compares two such recordings."""

FILE_NAME = "unilab-snapshot.json"
