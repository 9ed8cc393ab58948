"""Runs the framework's own profiler over some steps. Loads only when that is asked for."""
