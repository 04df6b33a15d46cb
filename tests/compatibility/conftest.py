import pytest

MODULES = ("coefficients", "diagnostics", "effects", "hypotheses", "registry", "reports")
pytest.register_assert_rewrite(*(f"compatibility.{name}" for name in MODULES))
