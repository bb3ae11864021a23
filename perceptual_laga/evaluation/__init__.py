"""Scores against labels, and pictures that explain them. Nothing in training imports this."""
