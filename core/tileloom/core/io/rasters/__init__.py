"""Slides and maps: images that are read and written window by window."""
