"""What a model runs: its captured graph, op logs and matrix products."""
