"""What operators see: metrics, logs, and the plain-text port."""
