import pytest

from SpineLabelerLib import InputError
from SpineLabelerLib.cohort.sources import find_scans
from SpineLabelerLib.cohort.sources.dicom_index import DicomIndex

SCAN_NAMES = ["a, b.nii", "rückgrat.nii.gz"]
IRREGULAR_LIST = "id,path,series,age,age,,\n7,x,2,54,55,odd,\n8,x,2.0\n9,,,,,,\n,,,\n"


@pytest.fixture
def read_list(tmp_path):
    for name in SCAN_NAMES:
        (tmp_path / name).touch()

    def write_and_read(content):
        (tmp_path / "list.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return find_scans(tmp_path / "list.csv", DicomIndex(tmp_path / "cache"))

    return write_and_read


@pytest.mark.parametrize(
    "text",
    [
        'path\n"a, b.nii"\nrückgrat.nii.gz\n',
        "\ufeffID;File Name;Age\r\n1;a, b.nii;4,5\r\n;;\r\n2; rückgrat.nii.gz ;7\r\n",
        "sep=;\nMy cohort\n\nScan;Note\na, b.nii;x\nrückgrat.nii.gz;y\na, b.nii;x",
        "id\tPATH\r1\ta, b.nii\r2\trückgrat.nii.gz",
        'scan,path,note\n1,"a, b.nii","two\nlines"\n2,rückgrat.nii.gz',
        "a, b.nii\nrückgrat.nii.gz",
        '"a, b.nii",54\nrückgrat.nii.gz,71',
    ],
)
def test_reads_spreadsheet_csv_dialects(read_list, tmp_path, text):
    assert [scan.path for scan in read_list(text).scans] == [tmp_path / name for name in SCAN_NAMES]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path\nrückgrat.nii.gz".encode("cp1252"), "CSV UTF-8"),
        ("path\na.nii".encode("utf-16"), "CSV UTF-8"),
        (b"id,where\n1,a.nii", 'headed "path"'),
        (b"path\n", "no scans"),
        (b'path,note\na.nii,"never closed\nb.nii,x\n', "quotation mark"),
    ],
)
def test_rejects_invalid_list(read_list, content, message):
    with pytest.raises(InputError, match=message):
        read_list(content)


def test_keeps_every_cell_of_irregular_list(read_list):
    first, second = read_list(IRREGULAR_LIST).scans
    assert first.columns == {"id": "7", "path": "x", "series": "2", "age": "54", "age_2": "55", "column_6": "odd"}
    assert (second.columns["id"], second.columns["age"], second.series, second.key) == ("8", "", "2", first.key)


@pytest.mark.parametrize("text", ["nifti,age\n{},61", "sep=;\nMy cohort\nnifti;age\nmissing.nii;7\n{};61"])
def test_keeps_header_with_unknown_path_heading(read_list, text):
    scans = read_list(text.format(SCAN_NAMES[1])).scans
    assert scans[-1].columns == {"nifti": SCAN_NAMES[1], "age": "61"}
    assert len(scans) == 1 + text.count("missing")


@pytest.mark.parametrize("missing_name", ["missing.nii", "patient07", "site/study"])
def test_does_not_use_missing_scan_as_header(read_list, missing_name):
    assert [scan.name for scan in read_list(f"{missing_name}\n{SCAN_NAMES[1]}").scans] == [missing_name, SCAN_NAMES[1]]


def test_reports_row_without_path(read_list):
    assert read_list(IRREGULAR_LIST).ignored == [("Row 4 of the list", "It has no path.")]
