"""Run the examples in the documentation, with the phantom as `scan.nii.gz`, and check its links."""

import re
import shlex
import shutil

import pytest
from support import dicom
from support.corpus import REPOSITORY_ROOT, get_corpus_path

from SpineLabelerLib.cli.arguments import build_parser

PAGES = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]
PARSE_ONLY_COMMANDS = ("train", "evaluate", "complete", "outline", "review")
"""These take minutes or wait for user input, so only their arguments are checked."""


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def extract_commands(page):
    """Return the arguments of each `spinelabeler` command on `page`."""
    lines = (line for block in extract_code_blocks(page, "sh") for line in block.splitlines())
    commands = (shlex.split(line, comments=True) for line in lines)
    return [arguments[1:] for arguments in commands if arguments[:1] == ["spinelabeler"]]


def extract_heading_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.fixture
def example_files(phantom, phantom_file, tmp_path, monkeypatch):
    """Create the files that the examples refer to, in a temporary working directory."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scans").mkdir()
    for name in ("scan.nii.gz", "scans/a.nii.gz"):
        shutil.copy(phantom_file, name)
    shutil.copy(get_corpus_path("validation/ct-axial/tcia/A027284_1.nii.gz"), "slice.nii.gz")
    dicom.write_series(
        tmp_path / "study",
        dicom.build_datasets(phantom.volume, 2, EchoTime=100),
        dicom.build_datasets(phantom.volume.standardize_axes(), 4),
    )


@pytest.mark.parametrize("page", [page for page in PAGES if extract_commands(page)], ids=lambda page: page.name)
def test_command_examples_succeed(page, example_files, run_command):
    for arguments in extract_commands(page):
        if arguments[0] in PARSE_ONLY_COMMANDS or "--model" in arguments or "--scheduler" in arguments:
            assert build_parser().parse_args(arguments).command == arguments[0]
        else:
            exit_code, _, stderr = run_command(*arguments)
            assert exit_code == 0, (arguments, stderr)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if extract_code_blocks(page, "python") and page.name != "slicer-console.md"],
    ids=lambda page: page.name,
)
def test_python_examples_succeed(page, example_files):
    namespace = {}
    for block in extract_code_blocks(page, "python"):
        exec(block, namespace)
    if page.name == "axial.md":
        assert namespace["found"].region
    else:
        assert namespace["spine"].vertebrae[-1].name == "S1"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for relative_path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / relative_path if relative_path else page
        assert target.exists(), relative_path
        if anchor:
            assert anchor in extract_heading_anchors(target), relative_path
