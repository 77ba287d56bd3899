"""Decoding, preprocessing and masks."""
