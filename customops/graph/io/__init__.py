"""A graph as flat data, as a file, as text and as a picture."""
