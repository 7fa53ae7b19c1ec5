"""Access the results of a batch directory, and find their scans."""

from contextlib import suppress
from pathlib import Path

from SpineLabelerLib.cohort.reading import read_listed_scan
from SpineLabelerLib.cohort.reports.rows import SummaryRowCache
from SpineLabelerLib.cohort.reports.tables import write_tables
from SpineLabelerLib.cohort.sources import find_scans
from SpineLabelerLib.cohort.sources.dicom_index import DicomIndex
from SpineLabelerLib.cohort.sources.listing import ListedScan
from SpineLabelerLib.cohort.storage import layout
from SpineLabelerLib.cohort.storage.batch_directory import BatchDirectory
from SpineLabelerLib.cohort.storage.review_actions import (
    RevisionConflictError,
    apply_review_action,
    create_correction_action,
)
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.mrml.user_interface import UserPrompts
from SpineLabelerLib.mrml.user_interface import tr as _
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.spine.vertebra import Status
from SpineLabelerLib.system.errors import InputError, OutputError


class BatchSession:
    """An open batch directory. Each `key` parameter is the key of a scan in its manifest."""

    def __init__(self, path: Path, prompts: UserPrompts) -> None:
        if not (path / layout.SETTINGS).is_file():
            raise InputError(_("{path}: not the output directory of a batch.").format(path=path))
        self.prompts = prompts
        self.directory = BatchDirectory.open(path)
        self.rows = SummaryRowCache(self.directory)
        self.scan_names = {entry.key: entry.scan for entry in self.directory.read_manifest()}
        self._located_scans: dict[str, ListedScan] = {}

    @classmethod
    def from_result_path(cls, result_path: Path, prompts: UserPrompts) -> "BatchSession | None":
        """Open the batch that contains the file `result_path`, or return None if there is none."""
        path = result_path.parent.parent
        if result_path.parent.name != layout.RESULTS or not (path / layout.SETTINGS).is_file():
            return None
        session = cls(path, prompts)
        return session if result_path.stem in session.scan_names else None

    def list_uncertain_keys(self) -> list[str]:
        """Return the keys of the uncertain scans that are not excluded."""
        return list(dict.fromkeys(entry.key for entry, row in self.rows.get_rows() if row.status == Status.UNCERTAIN))

    def open_result(self, key: str) -> "BatchResultStorage":
        return BatchResultStorage(self, key)

    def find_scan(self, key: str) -> Volume | None:
        """Read a scan, or return None if the user cancels. A batch directory does not record the input location."""
        if key not in self._located_scans:
            # Only a fingerprint distinguishes the scan from another file with the same name.
            for directory in self._list_candidate_directories(key) if self._get_fingerprint(key) else ():
                self._locate_scans(directory)
                with suppress(InputError):
                    return self._read_scan(key)
            chosen = self.prompts.choose_directory(_("Choose the folder that holds the scans, or their list"))
            if chosen is None:
                return None
            self._locate_scans(chosen)
        return self._read_scan(key)

    def _list_candidate_directories(self, key: str) -> list[Path]:
        """Return the siblings and the parent of the batch directory that contain an entry with the scan's name."""
        parent, name = self.directory.path.parent, self.scan_names[key]
        return [path for path in [*sorted(parent.iterdir()), parent] if path.is_dir() and _has_entry(path, name)]

    def _locate_scans(self, directory: Path) -> None:
        """Locate the scans as the batch did: through a CSV list in `directory`, or else by searching `directory`."""
        index = DicomIndex(self.directory.path / layout.DICOM_CACHE)
        self._located_scans = {}
        for source in [*sorted(directory.glob("*.csv")), directory]:
            with suppress(InputError):
                scans = find_scans(source, index).scans
                self._located_scans |= {scan.key: scan for scan in scans if scan.key in self.scan_names}
            if len(self._located_scans) == len(self.scan_names):
                return

    def _get_fingerprint(self, key: str) -> str:
        state = self.directory.load_state(key)
        return (state.spine.provenance.fingerprint if state.spine else "") or state.record.fingerprint

    def _read_scan(self, key: str) -> Volume:
        if key not in self._located_scans:
            raise InputError(_("{name} is not in that folder.").format(name=self.scan_names[key]))
        scan, _planes = read_listed_scan(self._located_scans[key])
        if self._get_fingerprint(key) not in ("", scan.fingerprint):
            del self._located_scans[key]
            message = _("{name} is no longer the scan that was labelled. Run the batch again.")
            raise InputError(message.format(name=self.scan_names[key]))
        return scan


class BatchResultStorage:
    """The result of one scan of a batch. It implements `ResultStorage`."""

    def __init__(self, session: BatchSession, key: str) -> None:
        self._session, self._key, self._name = session, key, session.scan_names[key]
        self._known_state = session.directory.load_state(key)
        spine = self._known_state.spine
        if spine is None or not spine.vertebrae:
            raise InputError(_("{name} has no vertebrae.").format(name=self._name))
        self.spine: Spine = spine

    def find_scan(self) -> Volume | None:
        return self._session.find_scan(self._key)

    def save(self, spine: Spine) -> str:
        """Store `spine` as a review action, which the review page can undo, and update the tables."""
        if spine == self._known_state.spine:
            return ""
        directory, action = self._session.directory, create_correction_action(lambda _stored: spine)
        try:
            self._known_state = apply_review_action(directory, self._key, action, self._known_state.revision)
        except RevisionConflictError:
            question = _("Someone else has changed this scan's result meanwhile. Replace it with yours?")
            if not self._session.prompts.confirm(question):
                return _("Your changes to {name} were not saved.").format(name=self._name)
            self._known_state = apply_review_action(directory, self._key, action)
        try:
            write_tables(directory, self._session.rows)
        except OutputError as error:
            return _("The result is saved, but the tables were not updated. {reason}").format(reason=error)
        return _("Saved {name}").format(name=self._name)


def _has_entry(directory: Path, name: str) -> bool:
    with suppress(OSError):  # A sibling directory may belong to another user.
        return not Path(name).is_absolute() and (directory / name).exists()
    return False
