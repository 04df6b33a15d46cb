"""``python -m glmkit``."""

from glmkit.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
