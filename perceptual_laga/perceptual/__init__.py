"""Perceptual-GS: photos to Gaussians (Zhou and Ni, ICML 2025)."""
