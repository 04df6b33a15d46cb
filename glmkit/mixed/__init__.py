"""Models with a random intercept: their likelihoods, and inference on the variance between groups."""
