"""From feature vectors to a finding."""
