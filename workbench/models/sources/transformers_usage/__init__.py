"""Example inputs for transformers' models, from their signatures, configs, processors and dummy inputs."""
