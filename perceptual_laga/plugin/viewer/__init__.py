"""Queries in nerfstudio's viewer and in ns-render. A model needs only `Queries`, whose docstring shows how."""

from perceptual_laga.plugin.viewer.queries import Queries

__all__ = ["Queries"]
