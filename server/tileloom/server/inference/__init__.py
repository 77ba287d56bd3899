"""Running models: sessions, batching, tiling and the three tasks."""
