"""Encoders and learners: tensors in, tensors out."""
