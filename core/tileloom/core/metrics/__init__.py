"""Metrics: arrays in, results out."""
