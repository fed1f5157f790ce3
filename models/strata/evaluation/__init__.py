"""Metrics, plots and the evaluation report."""
