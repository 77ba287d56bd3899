"""Segment, Classify, ExtractFeatures and Evaluate, each written once for every protocol."""
