"""The bulk encoder, the recording and the sender."""
