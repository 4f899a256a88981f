"""What outlives the process: the feedback log, the counters' checkpoint, ticket keys and label sets."""
