"""Gaussians, cameras and photos: the values that every later stage works on."""
