"""One call of an op: preparing its inputs, running its hooks and checking what they give."""
