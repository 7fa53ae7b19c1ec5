"""Search a directory tree for scans: image files, zips, and DICOM studies, whose files may span directories."""

import os
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from SpineLabelerLib.cohort import bids
from SpineLabelerLib.cohort.sources.dicom_index import DicomIndex
from SpineLabelerLib.cohort.sources.file_resolution import is_image_or_zip, list_image_parts
from SpineLabelerLib.cohort.sources.listing import IgnoredInput, ListedScan, ScanListing
from SpineLabelerLib.cohort.storage.layout import RESULTS, SETTINGS
from SpineLabelerLib.system.caches import compute_stat_digest

MASK_NAME_PATTERN = re.compile(r"[._-](mask|msk|seg|dseg|probseg|segmentation|label|labels|discs)\.", re.IGNORECASE)
HIDDEN_PREFIXES = (".", "__MACOSX")
MASK_SKIP_REASON = "Its name says that it is a mask, but no scan goes with it. If it is a scan, give it in a list."


def search_directory(root: Path, dicom_index: DicomIndex) -> ScanListing:
    """Return the scans below `root`, and a reason for every other file and directory."""
    return _DirectorySearch(root, dicom_index).run()


class _DirectorySearch:
    def __init__(self, root: Path, dicom_index: DicomIndex) -> None:
        self.root, self.dicom_index = root, dicom_index
        self.listing = ScanListing(is_bids=bids.is_dataset(root))
        self.image_paths: list[Path] = []
        self.paths_by_study: dict[tuple[str, str], list[Path]] = defaultdict(list)
        """The DICOM files, by (patient digest, study UID)."""
        self.other_paths: list[Path] = []

    def run(self) -> ScanListing:
        for paths in self._walk_directories():
            self._classify_files(paths)
        image_parts = self._add_images()
        self._add_studies()
        for path in self.other_paths:
            if path not in image_parts:
                self._ignore_path(path, "It is not NIfTI, NRRD, MetaImage, a zip or a DICOM image.")
        self.listing.scans.sort(key=lambda scan: (scan.name, scan.key))
        self.listing.ignored.sort()
        return self.listing

    def _get_relative_name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def _ignore_path(self, path: Path, reason: str) -> None:
        self.listing.ignored.append(IgnoredInput(self._get_relative_name(path), reason))

    def _add_unreadable_path(self, path: Path) -> None:
        """List `path` as a scan, since it may be or hold one. The worker then reports the error in its row."""
        scan = ListedScan(name=self._get_relative_name(path), path=path, stat_digest=compute_stat_digest([path]))
        self.listing.scans.append(scan)

    def _walk_directories(self) -> Iterator[list[Path]]:
        """Yield the files of each directory. Symlinks are followed last, so that a directory keeps its real name."""
        directories, symlinks = deque([self.root]), deque[Path]()
        visited: dict[Path, Path] = {}
        while directories or symlinks:
            directory = (directories or symlinks).popleft()
            first_path = visited.setdefault(directory.resolve(), directory)
            if first_path != directory:
                self._ignore_path(directory, f"It is the same directory as {self._get_relative_name(first_path)}")
            elif directory != self.root and (reason := self._find_ignore_reason(directory)):
                self._ignore_path(directory, reason)
            else:
                file_paths = []
                for path in self._list_children(directory):
                    if path.name.startswith(HIDDEN_PREFIXES):
                        self._ignore_path(path, "It is hidden.")
                    elif os.path.isdir(path):
                        (symlinks if path.is_symlink() else directories).append(path)
                    elif not os.access(path, os.R_OK):  # this includes a symlink to an unmounted disk
                        self._add_unreadable_path(path)
                    else:
                        file_paths.append(path)
                yield file_paths

    def _list_children(self, directory: Path) -> list[Path]:
        try:
            return sorted(directory.iterdir())
        except OSError:
            self._add_unreadable_path(directory)
            return []

    def _find_ignore_reason(self, directory: Path) -> str | None:
        if self.root.resolve().is_relative_to(directory.resolve()):
            return "It is a link to a directory above the cohort's."
        if os.path.exists(directory / SETTINGS) and os.path.exists(directory / RESULTS):
            return "It holds the results of a batch."
        return bids.find_ignore_reason(directory.relative_to(self.root)) if self.listing.is_bids else None

    def _classify_files(self, paths: list[Path]) -> None:
        """Divide the files of one directory into images, files of DICOM studies, and others."""
        self.image_paths += filter(is_image_or_zip, paths)
        remaining_paths = [path for path in paths if not is_image_or_zip(path)]
        grouping = self.dicom_index.group_files(remaining_paths)
        series_by_study = defaultdict(list)
        for series in grouping.series:
            series_by_study[series.patient_digest, series.study_uid].append(series)
        assigned_paths = set()
        for study, study_series in series_by_study.items():
            study_paths = grouping.get_paths(study_series)
            self.paths_by_study[study] += study_paths
            assigned_paths.update(study_paths)
        for path in set(grouping.corrupt_paths) - assigned_paths:
            self._add_unreadable_path(path)
        self.other_paths += set(remaining_paths) - assigned_paths - set(grouping.corrupt_paths)

    def _add_images(self) -> set[Path]:
        """List the image files and zips, and return all of their files, including detached data files."""
        mask_paths = {path for path in self.image_paths if MASK_NAME_PATTERN.search(path.name)}
        scan_stems = {path.name.split(".")[0] for path in self.image_paths if path not in mask_paths}
        all_parts: set[Path] = set()
        for path in self.image_paths:
            if path in mask_paths and not scan_stems.isdisjoint(_list_name_prefixes(path.name)):
                self._ignore_path(path, "It is the mask of another scan.")
                continue
            name, parts = self._get_relative_name(path), list_image_parts(path)
            all_parts.update(parts)
            columns = bids.parse_identity_columns(path.name) if self.listing.is_bids else {}
            scan = ListedScan(name=name, path=path, stat_digest=compute_stat_digest(parts), columns=columns)
            self.listing.scans.append(replace(scan, skip_reason=MASK_SKIP_REASON) if path in mask_paths else scan)
        return all_parts

    def _add_studies(self) -> None:
        """List each study under its directory's name, or its first file's if directory and UID are not unique."""
        directories = {
            study: Path(os.path.commonpath(list({path.parent for path in paths})))
            for study, paths in self.paths_by_study.items()
        }
        study_counts = Counter((directory, study_uid) for (_, study_uid), directory in directories.items())
        for (patient_digest, study_uid), paths in self.paths_by_study.items():
            directory = directories[patient_digest, study_uid]
            scan_path = directory if study_counts[directory, study_uid] == 1 else paths[0]
            scan = ListedScan(
                name=self._get_relative_name(scan_path),
                path=scan_path,
                series=study_uid or None,
                dicom_paths=tuple(paths),
                stat_digest=compute_stat_digest(paths),
                columns={"study": study_uid},
            )
            self.listing.scans.append(scan)


def _list_name_prefixes(name: str) -> list[str]:
    """Return the part of `name` before each separator.

    >>> _list_name_prefixes("p1_seg-vert_msk.nii")
    ['p1', 'p1_seg', 'p1_seg-vert', 'p1_seg-vert_msk']
    """
    return [name[: match.start()] for match in re.finditer("[._-]", name)]
