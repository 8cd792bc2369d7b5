"""An encode worker encodes the examples topic once, for all the replicas."""
