"""Functions to minimize: likelihoods, penalties and their combinations. They know nothing of solvers."""
