"""A fitted model: its coefficients and covariance, and the results that every analysis starts from."""
