"""Convert the manifest, records and reviews to and from JSON values.

The keys here are the stored format. Those that are read with a default are absent from the files of version 2.
"""

from typing import Any

from SpineLabelerLib.cohort.storage import layout
from SpineLabelerLib.cohort.storage.scan_state import (
    ManifestEntry,
    OutputRecord,
    ScanRecord,
    ScanReview,
    SlicePlane,
    UndoEntry,
    ViewGeometry,
)

JsonObject = dict[str, Any]


def serialize_entry(entry: ManifestEntry) -> JsonObject:
    return {
        "key": entry.key,
        "scan": entry.scan,
        "columns": entry.columns,
        "stamp": entry.stat_digest,
        "outputs": entry.output_names,
        "error": entry.error,
        "skipped": entry.skip_reason,
        "notice": entry.notice,
    }


def deserialize_entry(data: JsonObject) -> ManifestEntry:
    if not layout.is_valid_key(data["key"]):
        raise ValueError(f"key {data['key']!r} may contain only letters, digits, '_' and '-'")
    return ManifestEntry(
        key=data["key"],
        scan=data["scan"],
        columns=data["columns"],
        stat_digest=data["stamp"],
        output_names=data["outputs"],
        error=data["error"],
        skip_reason=data["skipped"],
        notice=data.get("notice", ""),
    )


def serialize_record(record: ScanRecord) -> JsonObject:
    return {
        "stamp": record.stat_digest,
        "fingerprint": record.fingerprint,
        "checksum": record.checksum,
        "header_digest": record.header_digest,
        "planes": [[plane.number, plane.instance_uid, plane.normal, plane.offset_mm] for plane in record.planes],
        "views": [[view.title, view.width, view.height, view.ras_to_pixel] for view in record.views],
        "set_aside": record.archive_directory,
        "outputs": _serialize_outputs(record.outputs),
    }


def deserialize_record(data: JsonObject) -> ScanRecord:
    return ScanRecord(
        stat_digest=data["stamp"],
        fingerprint=data["fingerprint"],
        checksum=data["checksum"],
        header_digest=data.get("header_digest", ""),
        planes=[SlicePlane(number, uid, normal, offset_mm) for number, uid, normal, offset_mm in data["planes"]],
        views=[
            ViewGeometry(title, width, height, ras_to_pixel) for title, width, height, ras_to_pixel in data["views"]
        ],
        archive_directory=data["set_aside"],
        outputs=_deserialize_outputs(data["outputs"]),
    )


def _serialize_outputs(outputs: OutputRecord) -> JsonObject:
    return {
        "edition": outputs.version,
        "files": outputs.file_digests,
        "errors": outputs.errors,
        "unsupported": outputs.unsupported,
        "warnings": outputs.warnings,
        "set_aside": outputs.archived_names,
    }


def _deserialize_outputs(data: JsonObject) -> OutputRecord:
    return OutputRecord(
        version=data["edition"],
        file_digests=data["files"],
        errors=tuple(data["errors"]),
        unsupported=data.get("unsupported", {}),
        warnings=tuple(data.get("warnings", ())),
        archived_names=tuple(data["set_aside"]),
    )


def serialize_review(review: ScanReview) -> JsonObject:
    return {
        "excluded": review.excluded,
        "note": review.note,
        "history": [_serialize_undo_entry(entry) for entry in review.history],
        "latest_result": review.latest_result,
    }


def _serialize_undo_entry(entry: UndoEntry) -> list[object]:
    return [entry.result, entry.excluded, entry.note]


def deserialize_review(data: JsonObject) -> ScanReview:
    return ScanReview(
        excluded=data["excluded"],
        note=data["note"],
        history=tuple(UndoEntry(result_json, excluded, note) for result_json, excluded, note in data["history"]),
        latest_result=data.get("latest_result", ""),
    )
