"""Finding the fastest settings that cost little quality, on the user's own images and hardware."""
