"""Turns records into spans, metrics and events."""
