import signal

from hypothesis import settings

# A shell's background job ignores Ctrl-C, and the jobs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
