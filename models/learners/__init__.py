"""Learners turn labelled keys into answers. One module is one algorithm."""
