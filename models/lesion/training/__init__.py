"""Training the lesion model. Requires the `train` extra; no other lesion module imports torch."""
