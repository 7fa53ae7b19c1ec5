"""`spinelabeler batch`: label a cohort."""

from argparse import Namespace
from collections import Counter
from functools import partial

from tqdm import tqdm

from SpineLabelerLib.cohort.batch import BatchRun
from SpineLabelerLib.cohort.output_suffixes import build_output_suffixes
from SpineLabelerLib.cohort.reports.rows import ERROR
from SpineLabelerLib.cohort.storage import layout
from SpineLabelerLib.spine.vertebra import Status


def run(options: Namespace) -> int:
    """Process every scan, print a summary, and return the exit code: 1 if any scan or output failed."""
    output_directory = options.output.expanduser()
    output_suffixes = build_output_suffixes(options.write, options.structure)
    batch_run = BatchRun(
        source=options.source.expanduser().absolute(),
        output_directory=output_directory.resolve(),
        detector=options.detector,
        model=options.model and options.model.expanduser().resolve(),
        output_suffixes=output_suffixes,
        job_count=options.jobs,
        scheduler=options.scheduler,
    )
    entry_rows, ignored = batch_run.run(partial(tqdm, unit="scan"))
    status_counts = Counter(row.status for _, row in entry_rows)
    failed_output_count = sum(
        row.outputs_failed or any(entry.output_names[suffix] in row.unsupported_names for suffix in output_suffixes)
        for entry, row in entry_rows
    )

    counts_text = ", ".join(f"{count} {status}" for status, count in status_counts.most_common())
    print(f"{len(entry_rows)} scans: {counts_text}")
    for title, name in (("Summary", layout.SUMMARY), ("Levels", layout.LEVELS), ("Gallery", layout.GALLERY)):
        print(f"{title}: {output_directory / name}")
    if ignored:
        print(f"Passed over: {len(ignored)}, with the reasons in {output_directory / layout.IGNORED_INPUTS}")
    if failed_output_count:
        print(f"Scans with an output that could not be written: {failed_output_count}. The summary says why.")
    if status_counts[Status.UNCERTAIN]:
        print(f"To review the uncertain scans: spinelabeler review {output_directory}")
    return 1 if status_counts[ERROR] or failed_output_count else 0
