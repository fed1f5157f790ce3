"""The registry of analyses, one adapter for each, and the runner that every interface calls."""
