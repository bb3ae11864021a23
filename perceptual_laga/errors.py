"""The error that users are meant to read."""

import contextlib
from collections.abc import Iterator
from pathlib import Path


class InputError(Exception):
    """A file, option or query cannot be used. The message names it and gives the remedy; commands print no trace."""


@contextlib.contextmanager
def reading(path: Path, remedy: str = "Repair it, or export it again.") -> Iterator[None]:
    """Turns whatever a missing or malformed file makes a reader raise into an `InputError` that names it."""
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}. {remedy}") from error
    except KeyError as error:
        raise InputError(f"{path} lacks {error}. {remedy}") from error
    except Exception as error:  # Other libraries' parsers report damage with every kind of error.
        raise InputError(f"{path} is damaged ({error}). {remedy}") from error
