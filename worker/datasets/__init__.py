"""Files and manifests as model inputs."""
