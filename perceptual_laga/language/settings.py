"""What a user may choose about the language stage."""

from dataclasses import dataclass
from typing import Literal


@dataclass
class LanguageSettings:
    segmenter: str = "facebook/sam2.1-hiera-tiny"
    """SAM or SAM 2, by hub name or path."""
    encoder: str = "google/siglip2-base-patch16-224"
    """SigLIP 2 or CLIP, by hub name or path."""
    key_photos: int | None = None
    """How many photos are segmented, chosen to cover the scene: 16 on a CPU and 48 on a GPU."""
    point_grid: int | None = None
    """Prompt with this many points a side, as the paper does with 32, instead of on patches and with boxes."""
    follow_objects: bool = True
    """Prompt each photo with the boxes of the objects that other photos found. The paper does not."""
    grouping: Literal["consensus", "affinity"] = "consensus"
    """How masks become objects: by their overlap in 3D, or by the paper's affinity features and HDBSCAN."""
    blank_crops: bool = False
    """Black out all but the object in each crop, as the paper does, instead of fading it."""
    max_descriptors: int = 20
    """The largest K that adaptive K-means tries; it also stays below an object's number of crops, which by consensus
    is at most 6. At 1 an object has just its mean embedding."""
    relevance: Literal["vocabulary", "canonical"] = "vocabulary"
    """What a query competes with: a broad vocabulary, so that it can find several things or none; or the paper's four
    phrases, with the one best object as its answer."""
