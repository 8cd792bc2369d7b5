"""`everlearn-bench`: learners, data sets and schedules, measured through the engine."""
