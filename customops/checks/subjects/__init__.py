"""What is under test: a function with a pullback, which says what else it can do."""
