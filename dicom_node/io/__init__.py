"""Files, attributes and pixels."""
