"""The broker, and the dispatcher that publishes due rows to it."""
