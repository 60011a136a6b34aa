"""What an op is and how it is called. Nothing here knows a transform or a built-in op."""

__all__: list[str] = []
