"""The server's clock, which all its clients share."""

# Begins a script, and sets `now` to the time in milliseconds.
NOW = """
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
"""
