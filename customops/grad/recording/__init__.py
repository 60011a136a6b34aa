"""The tape, and what reads it: masks, checkpoints, and the search for a NaN or a lost slope."""
