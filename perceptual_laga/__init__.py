"""Posed photos in, a Gaussian splat that answers text queries out."""
