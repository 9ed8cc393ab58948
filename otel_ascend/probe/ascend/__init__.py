"""The Ascend bridge's part inside the job."""

# A step's mark holds its key modulo this, because MSPTI keeps every distinct text for good.
STEP_MARKS = 8192
STEP_MARK_DOMAIN = "otel_ascend"
