import pytest

from SpineLabelerLib import OutputError
from SpineLabelerLib.system.locks import acquire_file_lock


def test_rejects_second_holder(tmp_path):
    with (
        acquire_file_lock(tmp_path / "lock", 0, "busy"),
        pytest.raises(OutputError, match=r"^busy$"),
        acquire_file_lock(tmp_path / "lock", 0.01, "busy"),
    ):
        pass


def test_releases_lock_after_exception(tmp_path):
    with pytest.raises(ZeroDivisionError), acquire_file_lock(tmp_path / "lock", 0, "busy"):
        raise ZeroDivisionError
    with acquire_file_lock(tmp_path / "lock", 0, "busy"):
        assert [path.stat().st_size for path in tmp_path.iterdir()] == [0]


def test_reports_missing_directory_as_write_error(tmp_path):
    with pytest.raises(OutputError, match="cannot be written"), acquire_file_lock(tmp_path / "missing/lock", 0, "busy"):
        pass
