"""Small classifiers on top of features, and their cross-validation."""
