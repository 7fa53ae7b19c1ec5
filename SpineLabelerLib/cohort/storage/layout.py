"""The names of the files and subdirectories of a batch directory. docs/stored-formats.md describes them."""

import re

SETTINGS = "batch.json"
MANIFEST = "scans.json"
SUMMARY = "summary.csv"
LEVELS = "levels.csv"
IGNORED_INPUTS = "passed-over.csv"
GALLERY = "index.html"

RESULTS = "results"
RECORDS = "records"
REVIEWS = "reviews"
VIEWS = "views"
THUMBNAILS = "pictures"
OUTPUTS = "outputs"
ARCHIVE = "set-aside"

RESERVED_NAMES = (
    *(SETTINGS, MANIFEST, SUMMARY, LEVELS, IGNORED_INPUTS, GALLERY),
    *(RESULTS, RECORDS, REVIEWS, VIEWS, THUMBNAILS, OUTPUTS, ARCHIVE),
)

DICOM_CACHE = ".dicom-cache.json"
ROW_CACHE = ".row-cache.json"


def is_valid_key(text: str) -> bool:
    """Return whether `text` is safe as a scan's key in file names and URLs."""
    return re.fullmatch(r"[\w-]+", text, re.ASCII) is not None


def get_state_names(key: str) -> list[str]:
    """Return the relative paths of a scan's result, record and review."""
    return [f"{subdirectory}/{key}.json" for subdirectory in (RESULTS, RECORDS, REVIEWS)]


def get_result_name(key: str) -> str:
    return f"{RESULTS}/{key}.json"


def get_thumbnail_name(key: str) -> str:
    return f"{THUMBNAILS}/{key}.jpg"


def get_view_name(key: str, title: str) -> str:
    return f"{VIEWS}/{key}-{title}.jpg"
