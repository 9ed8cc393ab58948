"""Inside the job. Standard library only, Python 3.9 and later."""
