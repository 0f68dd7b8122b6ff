"""What each Firetask does."""
