"""These modules consume the topics that a replica learns from."""
