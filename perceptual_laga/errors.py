"""The error that users are meant to read."""


class InputError(Exception):
    """A file, option or query cannot be used. The message names it and gives the remedy; commands print no trace."""
