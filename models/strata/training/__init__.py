"""Training a strata model."""
