"""Says what is wrong, one module per kind of finding."""
