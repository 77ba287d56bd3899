"""onnxruntime's providers and sessions, and the models that are loaded in them."""
