"""Disturbs a loaded cluster again and again, and fails if it loses a write or leaks.

In bench/, run `python3 -m comparison.endurance`.
"""
