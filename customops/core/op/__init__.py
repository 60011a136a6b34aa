"""What an op is: its class, its attributes and its settings."""
