"""The largest inputs that are accepted. Past them comes a refusal, before the work or the memory is spent."""

from perceptual_laga.errors import InputError

MOST_PIXELS = 250_000_000
"""Of one photo, mask or label. The largest phone sensors have 200 million."""
MOST_PHOTOS = 50_000
MOST_GAUSSIANS = 40_000_000
"""Their 48 colour coefficients each can still be indexed by 32 bits."""


def check_photo_count(count: int) -> None:
    if count > MOST_PHOTOS:
        raise InputError(
            f"The capture lists {count:,} photos, and the limit is {MOST_PHOTOS:,}. "
            "Keep every so many frames, or divide the scene."
        )


def check_gaussian_count(count: int) -> None:
    if count > MOST_GAUSSIANS:
        raise ValueError(f"it has {count:,} Gaussians, and the limit is {MOST_GAUSSIANS:,}")
