"""From instances to model inputs."""
