"""What is checked besides the outputs on the usual inputs."""
