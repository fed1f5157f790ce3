"""Searching, exporting and forwarding the audit trail."""
