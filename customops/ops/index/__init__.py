"""Reading and writing entries by position, and finding positions."""
