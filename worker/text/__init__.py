"""Dates, numbers and CSV cells as text."""
