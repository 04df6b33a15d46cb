"""Tests of terms, of linear hypotheses and of nested models."""
