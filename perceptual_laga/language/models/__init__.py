"""Pretrained models, from a hub name or a local path: segmenters propose masks, encoders embed crops and text."""

from perceptual_laga.language.models.encoder import Encoder
from perceptual_laga.language.models.loading import load_encoder, load_segmenter
from perceptual_laga.language.models.mask_decoder import Proposals
from perceptual_laga.language.models.segmenter import Embedded, Segmenter

__all__ = ["Embedded", "Encoder", "Proposals", "Segmenter", "load_encoder", "load_segmenter"]
