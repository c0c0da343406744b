"""What the two reports share."""
