"""The built-in scene: a tabletop that is rendered on the spot into an ordinary capture, with exact labels."""

from perceptual_laga.demo.capture import write_capture

__all__ = ["write_capture"]
