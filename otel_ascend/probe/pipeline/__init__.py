"""The stages of a data pipeline as the job sees them: workers, CPU time, queues and stacks."""
