"""The data directory and the model store."""
