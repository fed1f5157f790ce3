"""Skin strata in confocal stacks, by a bag of features (Hames et al. 2016)."""

ANALYSIS_NAME = "strata"
"""The `kind` of its model cards."""
