"""`ridge` is the default learner: ridge regression, with soft targets for unlabelled examples."""
