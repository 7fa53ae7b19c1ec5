"""Find the scans of a cohort in a directory or a CSV list, and give a reason for every input that is ignored."""

from pathlib import Path

from SpineLabelerLib.cohort.sources.dicom_index import DicomIndex
from SpineLabelerLib.cohort.sources.directory_search import search_directory
from SpineLabelerLib.cohort.sources.listing import ScanListing
from SpineLabelerLib.cohort.sources.scan_lists import read_scan_list
from SpineLabelerLib.system.errors import InputError, prefix_errors_with_path


def find_scans(source: Path, dicom_index: DicomIndex) -> ScanListing:
    """Return the scans of `source`, a directory or a CSV list. Raise `InputError` if there are none."""
    with prefix_errors_with_path(source):
        listing = search_directory(source, dicom_index) if source.is_dir() else read_scan_list(source, dicom_index)
        if not listing.scans:
            raise InputError("it holds no scans.")
    return listing
