"""Adapters that make the core a pair of nerfstudio methods. Every ns-* command imports them, so they import lightly."""
