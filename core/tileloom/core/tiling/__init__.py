"""The grid of tiles, blending, and test-time augmentation."""
