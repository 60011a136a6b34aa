"""A graph as data: nodes, their sizes and their order."""
