"""The state folder holds the ledger and the checkpoints. It is backed up and scrubbed."""
