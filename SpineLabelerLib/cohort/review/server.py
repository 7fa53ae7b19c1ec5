"""Serve the review page on the loopback interface."""

import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Thread
from typing import NamedTuple

from werkzeug.serving import WSGIRequestHandler, make_server

from SpineLabelerLib.cohort.review.app import create_app
from SpineLabelerLib.cohort.review.launch import LOOPBACK_ADDRESS, LaunchCode
from SpineLabelerLib.cohort.review.service import ReviewService
from SpineLabelerLib.cohort.storage.batch_directory import BatchDirectory
from SpineLabelerLib.system.errors import OutputError, SpineLabelerError

SHUTDOWN_POLL_SECONDS = 0.05


class ReviewUrls(NamedTuple):
    page_url: str
    """Contains the session token."""
    launch_url: str
    """Redirects to `page_url` once. Safe to put on a browser's command line."""


class _SilentRequestHandler(WSGIRequestHandler):
    def log(self, type: str, message: str, *args: object) -> None:
        """Log nothing, because URLs contain the token and the start of each scan's file name."""


@contextmanager
def serve_review_page(batch_directory: BatchDirectory, port: int = 0) -> Iterator[ReviewUrls]:
    """Serve the page in a background thread, with a new token. On exit, wait until the tables are up to date.

    Args:
        batch_directory: The batch to review.
        port: The TCP port, or 0 for any free port.

    Raises:
        OutputError: The tables could not be written.
    """
    service = ReviewService(batch_directory)
    token, launch_code = secrets.token_urlsafe(24), LaunchCode()
    try:
        listener = socket.create_server((LOOPBACK_ADDRESS, port))
    except (OSError, OverflowError) as error:
        raise SpineLabelerError(f"Port {port} cannot be used ({error}). Choose another, or omit --port.") from None
    with listener:
        app = create_app(service, token, launch_code)
        server = make_server(
            LOOPBACK_ADDRESS, port, app, threaded=True, request_handler=_SilentRequestHandler, fd=listener.fileno()
        )
        Thread(target=server.serve_forever, args=(SHUTDOWN_POLL_SECONDS,), daemon=True).start()
        service.table_writer.schedule_write()  # another program may have overwritten a result
        origin = f"http://{LOOPBACK_ADDRESS}:{listener.getsockname()[1]}"
        try:
            yield ReviewUrls(f"{origin}/?token={token}", f"{origin}/launch?code={launch_code.value}")
        finally:
            server.shutdown()
            error_message = service.table_writer.wait_for_writes()
    if error_message:
        raise OutputError(
            f"Every decision is saved, but the tables are out of date. Run `review` or `batch` again. {error_message}"
        )
