"""Summaries, publication tables and plots. Table content is separate from its renderers."""
