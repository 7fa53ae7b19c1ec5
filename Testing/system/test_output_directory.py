import pytest

from SpineLabelerLib.system.errors import OutputError
from SpineLabelerLib.system.output_directory import (
    create_numbered_directory,
    prepare_output_directory,
    record_run_settings,
)

SETTINGS_NAME = "checkpoints/run.json"


@pytest.fixture
def nonempty_directory(tmp_path):
    (tmp_path / "thesis.tex").touch()
    return tmp_path


def test_creates_directory_with_parents(tmp_path):
    prepare_output_directory(tmp_path / "a" / "b")
    assert (tmp_path / "a" / "b").is_dir()


@pytest.mark.parametrize("file_name", [".DS_Store", "Thumbs.db", "desktop.ini"])
def test_accepts_directory_with_only_hidden_files(tmp_path, file_name):
    (tmp_path / file_name).touch()
    prepare_output_directory(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [file_name]


def test_rejects_directory_with_unrelated_files(nonempty_directory):
    with pytest.raises(OutputError, match=r"holds other files. Choose an empty or new one\.$"):
        prepare_output_directory(nonempty_directory, ["batch.json"])


def test_suggests_force_only_if_command_has_it(nonempty_directory):
    with pytest.raises(OutputError, match="or use --force"):
        prepare_output_directory(nonempty_directory, force=False)


def test_accepts_nonempty_directory_with_force(nonempty_directory):
    prepare_output_directory(nonempty_directory, force=True)
    assert (nonempty_directory / "thesis.tex").exists()


def test_accepts_nonempty_directory_with_marker_file(nonempty_directory):
    (nonempty_directory / "batch.json").touch()
    prepare_output_directory(nonempty_directory, ["batch.json"])
    assert (nonempty_directory / "thesis.tex").exists()


@pytest.mark.parametrize(("name", "message"), [("file", "this is a file"), ("file/inner", "cannot be written")])
def test_rejects_file_as_directory_even_with_force(tmp_path, name, message):
    (tmp_path / "file").touch()
    with pytest.raises(OutputError, match=message):
        prepare_output_directory(tmp_path / name, force=True)


def test_resumes_only_run_with_equal_settings(tmp_path):
    for _ in range(2):
        record_run_settings(tmp_path, SETTINGS_NAME, {"seed": 1, "sizes": (2, 3)}, "another run")
    with pytest.raises(OutputError, match="it holds another run"):
        record_run_settings(tmp_path, SETTINGS_NAME, {"seed": 2, "sizes": (2, 3)}, "another run")
    assert (tmp_path / SETTINGS_NAME).read_text() == '{"seed": 1, "sizes": [2, 3]}'


def test_creates_numbered_directories(tmp_path):
    assert [create_numbered_directory(tmp_path / "demo").name for _ in range(3)] == ["demo", "demo-2", "demo-3"]
