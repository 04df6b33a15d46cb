"""Effects by variable: contrasts, margins, standardization and prediction."""
