"""Creating, verifying and restoring backups."""
