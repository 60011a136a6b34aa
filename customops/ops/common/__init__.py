"""What the built-in ops share. All of it is written against the public API."""
