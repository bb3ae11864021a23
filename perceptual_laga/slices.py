"""Two ways to take less than all at once."""


def batches(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]


def thinned(count: int, most: int) -> slice:
    """At most so many, at even steps."""
    return slice(0, count, max(1, -(-count // most)))
