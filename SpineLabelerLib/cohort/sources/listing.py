"""The result of a search for scans."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

MAX_KEY_STEM_LENGTH = 40
"""Short keys keep the paths in a batch directory within Windows's length limit."""


@dataclass(frozen=True, kw_only=True)
class ListedScan:
    name: str
    """The scan's path relative to the input directory, or as written in the list."""
    path: Path
    series: str | None = None
    """The `series` argument of `read_scan`."""
    dicom_paths: tuple[Path, ...] = ()
    """The DICOM files to read, if `path` also holds other scans. If empty, all of `path` is read."""
    stat_digest: str = ""
    """The stat digest of all the scan's files."""
    columns: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The cells that the tables repeat in the scan's rows: those of the list, the study UID or the BIDS subject."""
    skip_reason: str = ""
    """Why it is not labeled, although it may be a scan."""

    @property
    def key(self) -> str:
        """A short file name stem that is unique in the cohort. It is stored, so its computation must not change.

        >>> ListedScan(name="=pinned.nii.gz", path=Path("scans/=pinned.nii.gz")).key
        'pinned-249140fcb5'
        """
        digest = hashlib.sha256(ascii((self.name, self.series)).encode()).hexdigest()[:10]
        stem = re.sub(r"[^\w-]+", "_", self.path.name.split(".")[0], flags=re.ASCII)
        return stem[:MAX_KEY_STEM_LENGTH].strip("_-") + "-" + digest


class IgnoredInput(NamedTuple):
    """One row of passed-over.csv."""

    name: str
    reason: str


@dataclass
class ScanListing:
    scans: list[ListedScan] = field(default_factory=list)
    """Rows of a list that name the same scan have the same key."""
    ignored: list[IgnoredInput] = field(default_factory=list)
    is_bids: bool = False
