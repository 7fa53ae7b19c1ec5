"""The table of formats, and the behavior that all formats share."""

import re

import pytest
from support.corpus import REPOSITORY_ROOT

from SpineLabelerLib import OutputError
from SpineLabelerLib.system.errors import ExistingFileError, MissingScanError, UnconfirmedError
from SpineLabelerLib.writers.formats import FORMATS, RequiredInput, get_output_format

REQUIRED_INPUT_BY_MANUAL_TEXT = {
    "": RequiredInput.NOTHING,
    "the scan": RequiredInput.SCAN,
    "the DICOM images": RequiredInput.DICOM,
    "the scan, or another series": RequiredInput.SLICES,
}
CONFIRMATION_SUFFIXES = [
    output_format.suffix
    for output_format in FORMATS
    if not output_format.shows_uncertainty and output_format.required_input == RequiredInput.SCAN
]


def test_manual_matches_format_table():
    output = (REPOSITORY_ROOT / "docs" / "formats.md").read_text("utf-8").partition("## Output")[2]
    documented_formats = set()
    for line in re.findall(r"^\| `[._].*", output, re.MULTILINE):
        suffixes, _, uncertainty_text, input_text = (cell.strip() for cell in line.strip("|").split("|"))
        is_written_when_uncertain = uncertainty_text != "Not written until confirmed"
        documented_formats |= {
            (suffix, REQUIRED_INPUT_BY_MANUAL_TEXT[input_text], is_written_when_uncertain)
            for suffix in re.findall("`(.+?)`", suffixes)
        }
    assert documented_formats == {
        (output_format.suffix, output_format.required_input, output_format.shows_uncertainty)
        for output_format in FORMATS
    }


def test_help_lists_every_suffix(run_command, capfd):
    with pytest.raises(SystemExit):
        run_command("label", "--help")
    assert {output_format.suffix for output_format in FORMATS} <= set(re.split(r"[\s,;]+", capfd.readouterr().out))


@pytest.mark.parametrize("output_format", FORMATS, ids=lambda output_format: output_format.suffix)
def test_format_is_selected_by_suffix_and_has_writer(output_format):
    assert get_output_format("directory.json/A" + output_format.suffix.upper()) == output_format
    assert callable(output_format.load_writer())


@pytest.mark.parametrize(
    ("name", "suffix"),
    [("ctd.json", "_ctd.json"), ("a-ctd.json", "_ctd.json"), ("actd.json", ".json"), ("my_slices.csv", ".csv")],
)
def test_similar_file_name_selects_expected_format(name, suffix):
    assert get_output_format(name).suffix == suffix


def test_unknown_suffix_error_lists_supported_suffixes(point_spine, tmp_path):
    with pytest.raises(OutputError, match=r"a\.xyz: unknown suffix.* _ctd\.json"):
        point_spine.save(tmp_path / "a.xyz")


@pytest.mark.parametrize("suffix", CONFIRMATION_SUFFIXES)
def test_format_without_uncertainty_requires_confirmation(uncertain_spine, spine, phantom, tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    with pytest.raises(UnconfirmedError, match="uncertain"):
        uncertain_spine.save(path, scan=phantom.volume)
    assert not list(tmp_path.iterdir())
    spine.save(path, scan=phantom.volume)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("name", "error_type", "hint"),
    [
        ("old.csv", ExistingFileError, "overwrite=True"),
        ("a.png", MissingScanError, "scan="),
        ("a.nrrd", UnconfirmedError, "spine.confirm()"),
    ],
)
def test_python_hint_is_a_note_and_not_in_message(uncertain_spine, tmp_path, name, error_type, hint):
    (tmp_path / "old.csv").touch()
    with pytest.raises(error_type) as exception_info:
        uncertain_spine.save(tmp_path / name)
    path, _, message = str(exception_info.value).partition(": ")
    assert path == str(tmp_path / name)
    assert not re.search(r"--|=|\(\)", message)
    assert hint in exception_info.value.__notes__[0]
