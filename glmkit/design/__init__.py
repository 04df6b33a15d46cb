"""The model matrix as blocks of rows, and sums over those blocks. Knows no families."""
