"""Profile likelihood: constrained refits, intervals and tests."""
