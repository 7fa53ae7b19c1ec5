"""The `spinelabeler review` command."""

import time
import webbrowser
from argparse import Namespace
from contextlib import suppress
from threading import Thread

from SpineLabelerLib.cohort.storage.batch_directory import BatchDirectory
from SpineLabelerLib.system.errors import build_missing_extra_error


def run(options: Namespace) -> None:
    try:
        from SpineLabelerLib.cohort.review.server import serve_review_page
    except ModuleNotFoundError:
        raise build_missing_extra_error("The review page needs Flask", "review") from None
    batch_directory = BatchDirectory.open(options.batch_directory)
    with serve_review_page(batch_directory, options.port) as urls, suppress(KeyboardInterrupt):
        print(f"The review is at {urls.page_url}\nEach decision is saved at once. Press Ctrl+C to stop.", flush=True)
        if not options.no_browser:  # in a thread, because `webbrowser.open` blocks with some browsers
            Thread(target=webbrowser.open, args=(urls.launch_url,), daemon=True).start()
        _wait_for_interrupt()


def _wait_for_interrupt() -> None:
    """Block until Ctrl+C or SIGTERM raises KeyboardInterrupt."""
    while True:
        time.sleep(60)
