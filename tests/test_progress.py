import sys
import threading

import pytest

from glmkit import progress


@pytest.mark.parametrize(
    "is_terminal, delay, is_displayed", [(True, 0, True), (True, 3600, False), (False, 0, False)]
)
def test_bar_is_displayed_only_in_a_terminal_after_the_delay(
    is_terminal, delay, is_displayed, monkeypatch, capsys
):
    monkeypatch.setattr(progress, "DISPLAY_DELAY_SECONDS", delay)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    existing_threads = set(threading.enumerate())
    with progress.Progress("Counting", 2) as bar:
        bar.advance()
        assert set(threading.enumerate()) <= existing_threads
    assert ("Counting" in capsys.readouterr().err) == is_displayed
