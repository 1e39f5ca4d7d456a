"""One model's workflow: its current graph, history, results and change events."""
