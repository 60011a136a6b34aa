"""What the rules of linear algebra share."""
