"""Works out a rule file from two releases of a library, without importing either."""
