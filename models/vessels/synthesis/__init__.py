"""Synthetic training data: drawn vessels and distractors on real photographs."""
