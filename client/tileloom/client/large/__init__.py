"""Slides and maps. The client reads windows on the whole image's tile grid, and sends each as an ordinary call."""
