"""Libraries that run the loop on top of PyTorch, and so know where a step ends and its number."""
