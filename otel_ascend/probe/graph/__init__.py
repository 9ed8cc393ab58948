"""Graph failures: GE's, and those of the frameworks' compilers."""
