"""Files that Ascend's tools write, one module per format."""
