"""What an op promises besides a right gradient, one promise to a module."""
