"""Find and validate scans with ground-truth vertebra labels."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from SpineLabelerLib.datasets.label_files import read_label_json, read_label_mask
from SpineLabelerLib.datasets.labels import VertebraLabels
from SpineLabelerLib.datasets.skipped_levels import find_skipped_level_error
from SpineLabelerLib.readers.directories import list_files
from SpineLabelerLib.readers.image_files import find_volume_suffix
from SpineLabelerLib.readers.scans import read_scan
from SpineLabelerLib.system.errors import InputError, prefix_errors_with_path

MASK_STEM_PATTERN = re.compile(r"_(mask|seg|(seg-vert_)?msk)$")
JSON_OR_ZIP_SUFFIX_PATTERN = re.compile(r"(\.mrk)?\.json$|\.zip$")
LABEL_STEM_PATTERN = re.compile(r"_(mask|seg|(seg-vert_)?msk|(seg-(subreg|vb)_)?ctd)$")
SUBJECT_PATTERN = re.compile(r"sub-[a-z0-9]+|^.*?(?=[-_](t1|t2|stir)w?$)", re.IGNORECASE)
SHORT_SEED_COUNT = 997
MAX_OUTSIDE_DISTANCE_MM = 6.0
"""How far a center may lie outside its scan. A single slice can miss the center by this much and show the body."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Case(VertebraLabels):
    """Vertebra labels together with the files that they belong to."""

    name: str
    source: str = "."
    """The directory of the case, relative to the data set's root."""
    scan: Path | None = None
    """None for centers or a mask without an image, which are used only to train the spine's shape."""
    mask: Path | None = None
    scale: float = 1.0
    """The factor by which a perturbation has enlarged the scan."""

    @property
    def subject(self) -> str:
        """The declared subject; otherwise the BIDS subject, or the name without a final `_t1`, `_t2` or `_stir`."""
        if self.declared_subject is not None:
            return self.declared_subject
        match = SUBJECT_PATTERN.search(self.name)
        return match[0] if match else self.name

    @property
    def has_no_spine(self) -> bool:
        """Whether the scan is a negative example. Outside a `no-spine` directory, empty labels mean "unlabeled"."""
        return not self.names and "no-spine" in (self.scan or Path()).parts

    @property
    def has_landmark(self) -> bool:
        """Whether the labels include C2 or L5, so that the scan shows a landmark to number from."""
        return "C2" in self.names or "L5" in self.names

    @property
    def can_be_scored(self) -> bool:
        return self.scan is not None and (bool(self.names) or self.has_no_spine)

    @property
    def seed(self) -> int:
        """A 32-bit hash of the subject, identical for all of its scans and on every machine."""
        return int.from_bytes(hashlib.sha256(self.subject.encode()).digest()[:4], "big")

    @property
    def short_seed(self) -> int:
        """`seed` modulo `SHORT_SEED_COUNT`. It seeds noise and simulated pathology, and shuffles cases."""
        return self.get_fold_index(SHORT_SEED_COUNT)

    def get_fold_index(self, fold_count: int) -> int:
        """Return the index of the subject's fold in a deterministic split into `fold_count` folds."""
        return self.seed % fold_count


def find_cases(root: Path, *, skip_unpaired_masks: bool = False) -> list[Case]:
    """Pair each label file under the directory `root` with the scan of the same name.

    With `skip_unpaired_masks`, a mask that has neither a scan nor a JSON file beside it is not an error.

    Raises:
        InputError: If `root` is not a directory or has no labels, or if label files are invalid. All are listed.
    """
    with prefix_errors_with_path(root):
        if not root.is_dir():
            raise InputError("the directory does not exist.")
        paths = list_files(root)
    scan_paths, mask_paths, json_paths = (defaultdict[str, list[Path]](list) for _ in range(3))
    for path in paths:
        suffix = find_volume_suffix(path) or (
            (match := JSON_OR_ZIP_SUFFIX_PATTERN.search(path.name.lower())) and match[0]
        )
        if suffix:
            stem = path.name[: -len(suffix)]
            image_paths = mask_paths if MASK_STEM_PATTERN.search(stem) else scan_paths
            paths_by_key = json_paths if suffix.endswith("json") else image_paths
            paths_by_key[LABEL_STEM_PATTERN.sub("", stem).removesuffix("_ct")].append(path)
    cases, messages = {}, []
    for key in sorted({*json_paths, *mask_paths}):
        for path in json_paths[key] + mask_paths[key]:  # The first label file of a scan takes precedence.
            scan_path, mask_path = _find_paired_file(path, scan_paths[key]), _find_paired_file(path, mask_paths[key])
            is_paired = any(other.parent == path.parent for other in scan_paths[key] + json_paths[key])
            if skip_unpaired_masks and not is_paired:
                continue
            case_path = scan_path or path.parent / key
            try:
                if case_path not in cases and (case := _read_case(root, path, scan_path, mask_path, key)):
                    cases[case_path] = case
            except InputError as error:
                messages.append(f"{path}: {str(error).removeprefix(f'{path}: ')}")
    _raise_label_errors(messages)
    if not cases and not skip_unpaired_masks:
        raise InputError(f"{root}: no labelled scans were found. Put each label file beside the scan of the same name.")
    return sorted(cases.values(), key=lambda case: (case.source, case.name + ".json"))


def validate_cases(cases: Iterable[Case]) -> None:
    """Raise an `InputError` that lists every case whose labels are inconsistent with its scan or with each other."""
    messages = []
    for case in cases:
        try:
            if message := _find_position_error(case) or find_skipped_level_error(case):
                messages.append(f"{case.scan or case.name}: {message}")
        except InputError as error:
            messages.append(str(error))
    _raise_label_errors(messages)


def _raise_label_errors(messages: list[str]) -> None:
    if messages:
        raise InputError("These labels cannot be used:\n  " + "\n  ".join(messages))


def _find_paired_file(path: Path, candidates: list[Path]) -> Path | None:
    """Return the candidate in the directory of `path`; otherwise the only candidate, or None."""
    only_candidate = candidates[0] if len(candidates) == 1 else None
    return next((candidate for candidate in candidates if candidate.parent == path.parent), only_candidate)


def _read_case(root: Path, label_path: Path, scan_path: Path | None, mask_path: Path | None, key: str) -> Case | None:
    """Read one case; None if `label_path` is a JSON file without labels."""
    labels = read_label_mask(label_path) if label_path == mask_path else read_label_json(label_path, scan_path)
    if labels is None:
        return None
    if scan_path is None and labels.declared_subject is None:  # Only a case JSON is valid alone, as a shape example.
        raise InputError("there is no scan of the same name.")
    source = (scan_path or label_path).parent.relative_to(root).as_posix()
    name = key if scan_path is None else scan_path.name.removesuffix(find_volume_suffix(scan_path) or ".zip")
    return Case(name=name, source=source, scan=scan_path, mask=mask_path, **vars(labels))


def _find_position_error(case: Case) -> str | None:
    """Return a message if a center lies outside the scan, is out of order or repeats a level."""
    if case.scan is None:
        return None
    volume = read_scan(case.scan)
    ijk = volume.to_ijk(case.ras)
    before_first_voxel, after_last_voxel = -0.5 - ijk, ijk + 0.5 - volume.voxels.shape[::-1]
    outside_distances_mm = (np.maximum(before_first_voxel, after_last_voxel) * volume.spacing).max(axis=1)
    for level, distance_mm in zip(case.names, outside_distances_mm, strict=True):
        if distance_mm > MAX_OUTSIDE_DISTANCE_MM:
            return (
                f"{level or 'a point'} lies {distance_mm:.0f} mm outside the scan. "
                "Check that the labels belong to this scan and are in RAS, not LPS."
            )
    levels = [level for level in case.names if level]
    duplicate = next((level for level in levels if levels.count(level) > 1), None)
    return case.find_order_error() or (duplicate and f"{duplicate} is labelled more than once.")
