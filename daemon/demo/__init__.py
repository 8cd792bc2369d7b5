"""`everlearn demo`. The sample tickets are model-written and model-labelled."""
