"""The properties that only an op has, since they are about its settings and other hooks."""
