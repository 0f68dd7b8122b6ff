"""What a campaign is, and each change of its state."""
