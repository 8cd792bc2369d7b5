"""The ledger, the key index, and what is kept in each."""
