"""The inputs on which a subject is tried, and the subject's results there."""
