"""The codemod's rules."""
