"""Encoders turn inputs into the vectors that become keys."""
