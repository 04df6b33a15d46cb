"""Many models that differ by one column. The attribute ``glmkit.scan`` is the function, not this package."""
