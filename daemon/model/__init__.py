"""A model is a ledger with an encoder, a memory and a learner, in one state folder."""
