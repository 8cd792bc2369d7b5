"""`pi` and `temporal`, which also learn from unlabelled examples.

From Laine and Aila 2017, "Temporal Ensembling for Semi-Supervised Learning", arXiv:1610.02242.
"""
