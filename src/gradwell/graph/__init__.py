"""Static graphs: capture, control flow, the optimiser, and the program that a graph becomes."""
