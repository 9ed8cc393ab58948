"""Reads recordings back for people and programs."""
