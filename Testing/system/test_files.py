import errno
import sys
from pathlib import Path

import pytest

from SpineLabelerLib import OutputError
from SpineLabelerLib.system import files
from SpineLabelerLib.system.errors import ExistingFileError
from SpineLabelerLib.system.files import write_atomically, write_csv

requires_posix = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no permission bits")


def write_text_atomically(path, text="new"):
    with write_atomically(path, overwrite=True) as temporary_path:
        temporary_path.write_text(text)


def test_uses_hidden_sibling_with_same_suffix_as_temporary_file(tmp_path):
    """On Windows, a file from another directory would keep that directory's permissions."""
    with write_atomically(tmp_path / "a.b.NII.gz") as temporary_path:
        assert temporary_path.parent == tmp_path
        assert temporary_path.match(".*.nii.gz")
        temporary_path.write_text("new")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.b.NII.gz", "new")]


def test_keeps_only_old_file_after_interruption(tmp_path):
    (path := tmp_path / "a.txt").write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(path, overwrite=True) as temporary_path:
        temporary_path.write_text("new")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_keeps_file_created_during_write(tmp_path):
    with pytest.raises(ExistingFileError), write_atomically(path := tmp_path / "a.txt") as temporary_path:
        temporary_path.write_text("new")
        path.write_text("concurrent")
    assert path.read_text() == "concurrent"


def simulate_windows_reader(monkeypatch, failure_count):
    """Make `Path.replace` fail `failure_count` times, as on Windows while the target is open. Allow three retries."""
    failures, replace_file = iter(range(failure_count)), Path.replace

    def replace_unless_open(path, target):
        if next(failures, None) is not None:
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace_file(path, target)

    monkeypatch.setattr(Path, "replace", replace_unless_open)
    monkeypatch.setattr(files, "MAX_RETRY_COUNT", 3)
    monkeypatch.setattr(files, "RETRY_INTERVAL_SECONDS", 0)


def test_retries_replacement_while_file_is_open(tmp_path, monkeypatch):
    (path := tmp_path / "a.txt").write_text("old")
    simulate_windows_reader(monkeypatch, failure_count=3)
    write_text_atomically(path)
    assert path.read_text() == "new"


def test_keeps_old_file_if_it_stays_open(tmp_path, monkeypatch):
    (path := tmp_path / "a.txt").write_text("old")
    simulate_windows_reader(monkeypatch, failure_count=4)
    with pytest.raises(OutputError, match="Access is denied"):
        write_text_atomically(path)
    assert [other.read_text() for other in tmp_path.iterdir()] == ["old"]


@requires_posix
def test_creates_file_with_default_permissions(tmp_path):
    (reference_path := tmp_path / "reference").touch()
    write_text_atomically(tmp_path / "new")
    assert (tmp_path / "new").stat().st_mode == reference_path.stat().st_mode


@requires_posix
def test_preserves_permissions_of_replaced_file(tmp_path):
    (path := tmp_path / "private").touch(0o600)
    write_text_atomically(path)
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("name", "message"),
    [(".", "is a directory"), ("missing/a.txt", "does not exist"), ("a" * 300, "cannot be written")],
)
def test_rejects_invalid_target_path(tmp_path, name, message):
    with pytest.raises(OutputError, match=message), write_atomically(tmp_path / name) as temporary_path:
        temporary_path.touch()
    assert not list(tmp_path.iterdir())


def test_write_csv_escapes_formulas_and_writes_byte_order_mark(tmp_path):
    write_csv(tmp_path / "a.csv", ["=name"], [["=1+1", " @x", "-a", -1.5, "é", None]])
    assert (tmp_path / "a.csv").read_bytes() == "\ufeff'=name\r\n'=1+1,' @x,'-a,-1.5,é,\r\n".encode()
