"""Fits as classifiers."""
