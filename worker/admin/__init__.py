"""Audited operations that the CLI and the console share."""
