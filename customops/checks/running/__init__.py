"""The table of checks, and running it for a target, here or in other processes."""
