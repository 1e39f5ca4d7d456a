"""One model's trip: current graph, history, results and change events."""
