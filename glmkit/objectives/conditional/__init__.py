"""The conditional likelihood of matched sets: their storage, moments and separation constraints."""
