"""Making, reshaping, joining and repeating arrays."""
