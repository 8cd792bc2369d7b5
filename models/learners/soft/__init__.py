"""How `ridge` learns from unlabelled examples: temporal ensembling over the neighbour graph."""
