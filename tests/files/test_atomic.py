import subprocess
import sys

import pytest

from glmkit import GlmkitError
from glmkit.files import write_atomically


def test_writing_replaces_the_content_and_keeps_the_mode(write_file, tmp_path):
    path = write_file("old")
    path.chmod(0o600)
    write_atomically(path, b"new", never_over=["-"])
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o600)
    assert list(tmp_path.iterdir()) == [path]


def test_a_failed_write_leaves_the_old_file(write_file, tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    path = write_file("old")
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(GlmkitError, match="No space"):
        write_atomically(path, b"new")
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_input_is_not_overwritten_through_a_symlink(write_file, tmp_path):
    path = write_file("old")
    (tmp_path / "link.csv").symlink_to(path)
    with pytest.raises(GlmkitError, match="also an input"):
        write_atomically(tmp_path / "link.csv", b"new", never_over=[path])
    assert path.read_text() == "old"


def test_writing_does_not_import_the_readers():
    code = "import sys, glmkit.files.atomic; print('glmkit.files.read' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
