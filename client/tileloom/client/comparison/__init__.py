"""Comparing two reports of the same items."""
