"""Preprocessing steps, their inverses, and post-processing."""
