"""What an op is and how it is called. Nothing here knows a transform or a built-in op."""

from .moved import keep_paths

keep_paths(__name__, {"op": "checks domains function"})
