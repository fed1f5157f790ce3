"""Settings, routing rules and logging."""
