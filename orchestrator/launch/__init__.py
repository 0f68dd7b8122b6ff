"""Getting work onto cores: pilots, their agents, the feeder, the keeper and FireWorks' own tools."""
