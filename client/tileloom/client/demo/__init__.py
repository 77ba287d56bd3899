"""The demo: a small vessel network, and the generated pictures that it was trained on."""
