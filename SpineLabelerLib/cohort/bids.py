"""BIDS (Brain Imaging Data Structure) support: which directories hold scans, and how derivatives are named."""

import json
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from SpineLabelerLib import __version__
from SpineLabelerLib.cohort.output_suffixes import parse_output_suffix
from SpineLabelerLib.cohort.storage.layout import RESERVED_NAMES
from SpineLabelerLib.spine.anatomy import REPORTABLE_LEVELS, VERSE_CODES
from SpineLabelerLib.system.files import write_atomically
from SpineLabelerLib.writers.structures import CANAL_NAME, CANAL_VALUE, DEFAULT_STRUCTURE, LabelScheme

DESCRIPTION_FILE_NAME = "dataset_description.json"
BIDS_VERSION = "1.9.0"
NON_RAW_DIRECTORIES = ("derivatives", "sourcedata", "code", "stimuli")
NON_ANATOMICAL_DATATYPES = ("dwi", "func", "fmap", "perf", "pet", "mrs", "micr")
COLUMN_NAMES_BY_ENTITY = {"sub": "participant_id", "ses": "session_id"}
"""The column names that BIDS's own tables use."""
DEFAULT_SUFFIX = ".mrk.json"
"""The output format that is always written. It can show uncertainty, so uncertain scans get it too."""
NIFTI_EXTENSIONS = (".nii.gz", ".nii")
DSEG_ENTITIES = ("sub", "ses", "task", "acq", "ce", "rec", "run", "echo", "part", "space", "chunk", "res")
"""The entities of a scan that BIDS allows in the name of its `dseg` derivative."""
LABELS_BY_SCHEME = {
    LabelScheme.VERTEBRAE: {code: level for level, code in VERSE_CODES.items()},
    LabelScheme.DISCS: {code: f"Disc below {level}" for level, code in VERSE_CODES.items()},
    LabelScheme.CANAL: {CANAL_VALUE: CANAL_NAME},
}
DISC_LABELS = {index + 1: f"Disc above vertebra {index + 1} from the top" for index in range(1, len(REPORTABLE_LEVELS))}
"""The Spinal Cord Toolbox counts without gaps, so the level of a value depends on the anatomical variant."""


def is_dataset(root: Path) -> bool:
    return (root / DESCRIPTION_FILE_NAME).is_file()


def find_ignore_reason(relative_directory: Path) -> str | None:
    """Return why a directory of a dataset is not searched for scans, or None if it is."""
    if relative_directory.as_posix() in NON_RAW_DIRECTORIES:
        return "In BIDS it holds no raw scans."
    if relative_directory.parts[0].startswith("sub-") and relative_directory.name in NON_ANATOMICAL_DATATYPES:
        return "In BIDS it holds no anatomical scans."
    return None


def parse_identity_columns(file_name: str) -> dict[str, str]:
    """Return the subject and session of a scan, as table columns.

    >>> parse_identity_columns("sub-01_ses-b_T2w.nii.gz")
    {'participant_id': 'sub-01', 'session_id': 'ses-b'}
    """
    entities = {entity.partition("-")[0]: entity for entity in file_name.split("_")}
    return {column_name: entities[key] for key, column_name in COLUMN_NAMES_BY_ENTITY.items() if key in entities}


def build_derivative_name(scan_name: str, output_suffix: str) -> str | None:
    """Return the relative path of one output of a scan, or None if `scan_name` is not a BIDS name.

    The scan's BIDS suffix moves into `desc`, so that the outputs of a T1w and a T2w scan have different names. So do
    the entities that a `dseg` may not have.

    >>> build_derivative_name("sub-01/anat/sub-01_run-1_T2w.nii.gz", "_discs.nii.gz")
    'sub-01/anat/sub-01_run-1_desc-T2wDiscs_dseg.nii.gz'
    >>> build_derivative_name("sub-01/anat/sub-01_T2w.nii.gz", "_ctd.json")
    'sub-01/anat/sub-01_desc-T2w_ctd.json'
    >>> build_derivative_name("sub-01/anat/sub-01_flip-1_mt-on_MTS.nii.gz", "_seg.nii.gz")
    'sub-01/anat/sub-01_desc-Flip1MtOnMTSSeg_dseg.nii.gz'
    >>> build_derivative_name("sub-01/anat/sub-01_T2w.nii.gz", "_discs.stl")
    'sub-01/anat/sub-01_desc-T2wDiscs_vertebrae.stl'
    """
    scan_path = PurePosixPath(scan_name)
    match = re.fullmatch(r"(sub-.+)_([a-zA-Z0-9]+)\.nii(\.gz)?", scan_path.name)
    if not match or not scan_path.parts[0].startswith("sub-"):
        return None
    entities, description = match[1], match[2]
    output_format, structure = parse_output_suffix(output_suffix)
    if structure != DEFAULT_STRUCTURE:
        description += structure.name.capitalize()
    bids_suffix, dot, extension = output_format.suffix.lstrip("_").partition(".")
    if dot + extension in NIFTI_EXTENSIONS:
        entities, description_prefix = _split_dseg_entities(entities)
        description, bids_suffix = description_prefix + description + (bids_suffix or "centres").capitalize(), "dseg"
    return str(scan_path.with_name(f"{entities}_desc-{description}_{bids_suffix or 'vertebrae'}.{extension}"))


def _split_dseg_entities(entities: str) -> tuple[str, str]:
    """Return those of the "_"-separated `entities` that a `dseg` may have, and the others as one alphanumeric label."""
    allowed_entities, label = [], ""
    for entity in entities.split("_"):
        if entity.partition("-")[0] in DSEG_ENTITIES:
            allowed_entities.append(entity)
        else:
            label += "".join(word[0].upper() + word[1:] for word in re.findall("[a-zA-Z0-9]+", entity))
    return "_".join(allowed_entities), label


def write_dataset_files(batch_path: Path, outputs: Iterable[tuple[str, str]]) -> None:
    """Make a batch directory a BIDS derivative dataset. Existing files are kept, since a user may have edited them.

    `outputs` are pairs of an output suffix and a relative path. Each `desc` of the `dseg` files among them gets a
    lookup table, which its files inherit. Without one, BIDS interprets their values as brain tissue classes.
    """
    description = {
        "Name": "Vertebral labels from SpineLabeler",
        "BIDSVersion": BIDS_VERSION,
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "SpineLabeler", "Version": __version__}],
    }
    ignore_patterns = [*(f"/{name}" for name in RESERVED_NAMES), "*_vertebrae.*", "*_ctd.json"]
    texts = {DESCRIPTION_FILE_NAME: json.dumps(description, indent=2), ".bidsignore": "\n".join(ignore_patterns)}
    for output_suffix, output_name in outputs:
        if match := re.search(r"_(desc-[a-zA-Z0-9]+_dseg)\.nii(\.gz)?$", output_name):
            _, structure = parse_output_suffix(output_suffix)
            labels = DISC_LABELS if output_suffix == "_discs.nii.gz" else LABELS_BY_SCHEME[structure.label_scheme]
            texts[f"{match[1]}.tsv"] = "\n".join(["index\tname", *(f"{key}\t{labels[key]}" for key in sorted(labels))])
    for name, text in texts.items():
        if not (batch_path / name).exists():
            with write_atomically(batch_path / name) as temporary_path:
                temporary_path.write_text(text + "\n", "utf-8")
