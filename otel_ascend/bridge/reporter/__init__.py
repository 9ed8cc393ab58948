"""Decodes reporter calls, and joins their names, tasks and step marks into records."""
