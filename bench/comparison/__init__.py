"""Runs Skerry and its peers side by side, under the same load from `skerry bench`."""


class Failure(Exception):
    """Ends the comparison with a message for the user."""
