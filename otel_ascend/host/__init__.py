"""CPU and memory of the machine, the ranks and their data pipelines."""
