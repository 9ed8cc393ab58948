"""Ascend's interfaces, as the agent sees them: reporter calls, MSPTI and DCMI."""
