"""The web console, and the annotation page that `dermnode label` shares with it."""
