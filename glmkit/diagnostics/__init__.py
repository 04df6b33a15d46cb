"""Residuals, influence and goodness of fit."""
