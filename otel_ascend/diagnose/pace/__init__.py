"""Findings about the pace of steps. They compare ranks with each other and with their own past.

`lanes` lines the ranks' steps up into blocks, each check says what it sees in one block, and
`rule` raises a finding once a check has seen the same for long enough. Only durations are
compared, so clocks that differ or step back change nothing.
"""
