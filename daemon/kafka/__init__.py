"""The Kafka transport."""
