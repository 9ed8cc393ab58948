"""A job on Ascend devices, with faults and their ground truth."""
