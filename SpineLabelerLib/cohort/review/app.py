"""The review page's HTTP routes. Every route requires a secret, and none accepts a file path."""

import secrets
from pathlib import Path

from flask import Flask, Response, jsonify, redirect, render_template, request, send_file, url_for
from flask.typing import ResponseReturnValue

from SpineLabelerLib.cohort.review.launch import LaunchCode
from SpineLabelerLib.cohort.review.payloads import serialize_choices
from SpineLabelerLib.cohort.review.service import ReviewService, UnknownScanError
from SpineLabelerLib.cohort.storage.review_actions import RevisionConflictError
from SpineLabelerLib.system.errors import InputError, SpineLabelerError

LOOPBACK_HOSTS = ("127.0.0.1", "localhost")
"""Any other Host header indicates DNS rebinding: a web site whose own name resolves to this computer."""
MAX_REQUEST_BYTES = 100_000
MIN_DISPLAY_MS = 600
"""The page ignores commands until a scan has been visible this long. It exceeds the usual double-click interval."""
POLL_INTERVAL_MS = 2000
"""How often the page checks for changes by other tabs and programs."""
FORBIDDEN_MESSAGE = (
    "This page needs its token. Open the whole address that `spinelabeler review` printed when it last started."
)
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",  # keeps patient images out of the browser's cache
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
ERROR_STATUS_CODES: dict[type[Exception], int] = {
    UnknownScanError: 404,
    RevisionConflictError: 409,
    InputError: 400,
    SpineLabelerError: 500,
}
STATIC_MIME_TYPES = {".js": "text/javascript", ".css": "text/css"}
"""Explicit, because the Windows registry often maps .js to a type that browsers refuse to execute."""


def create_app(service: ReviewService, token: str, launch_code: LaunchCode | None = None) -> Flask:
    """Create the Flask application.

    Args:
        service: Handles the requests.
        token: Required in every URL's query. It is not a cookie, which browsers send to other local ports too.
        launch_code: Can be exchanged once for the token, at `/launch`.
    """
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES

    def is_authorized() -> bool:
        if request.host.partition(":")[0] not in LOOPBACK_HOSTS:
            return False
        if request.endpoint == "redirect_to_page" and launch_code:
            ports = int(request.environ["REMOTE_PORT"]), int(request.environ["SERVER_PORT"])
            return launch_code.redeem(request.args.get("code", ""), request.environ["REMOTE_ADDR"], *ports)
        return secrets.compare_digest(request.args.get("token", "").encode(), token.encode())

    @app.before_request
    def check_authorization() -> ResponseReturnValue | None:
        return None if is_authorized() else Response(FORBIDDEN_MESSAGE, 403, mimetype="text/plain")

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(SECURITY_HEADERS)
        if request.endpoint == "static" and response.status_code == 200:
            response.mimetype = STATIC_MIME_TYPES[Path(request.path).suffix]
        return response

    @app.errorhandler(SpineLabelerError)
    def handle_error(error: SpineLabelerError) -> ResponseReturnValue:
        status_code = next(code for error_type, code in ERROR_STATUS_CODES.items() if isinstance(error, error_type))
        return Response(str(error).encode("utf-8", "replace"), status_code, mimetype="text/plain")

    @app.get("/launch")
    def redirect_to_page() -> ResponseReturnValue:
        return redirect(url_for("render_page", token=token))

    @app.get("/")
    def render_page() -> ResponseReturnValue:
        config = serialize_choices() | {"min_display_ms": MIN_DISPLAY_MS, "poll_interval_ms": POLL_INTERVAL_MS}
        return render_template("review.html", token=token, page_config=config)

    @app.get("/version")
    def get_cohort_version() -> ResponseReturnValue:
        return jsonify(version=service.get_cohort_version())

    @app.get("/scans")
    def list_scans() -> ResponseReturnValue:
        return jsonify(service.list_scans(request.args.get("measurement", "")))

    @app.get("/scans/<key>")
    def get_scan(key: str) -> ResponseReturnValue:
        return jsonify(service.get_scan(key))

    @app.post("/scans/<key>")
    def apply_action(key: str) -> ResponseReturnValue:
        return jsonify(service.apply_action(key, request.get_json()))

    @app.get("/scans/<key>/thumbnail")
    @app.get("/scans/<key>/views/<view_title>")
    def send_image(key: str, view_title: str | None = None) -> ResponseReturnValue:
        return send_file(service.get_image_path(key, view_title), "image/jpeg", conditional=False, etag=False)

    @app.get("/tables")
    def wait_for_tables() -> ResponseReturnValue:
        return jsonify(error=service.table_writer.wait_for_writes())

    return app
