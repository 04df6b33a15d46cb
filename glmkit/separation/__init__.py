"""Detection and diagnosis of separation."""
