"""Format the rich text of the status area."""

from html import escape
from typing import NamedTuple

from slicer.i18n import tr as _

from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.spine.vertebra import Status
from SpineLabelerLib.writers.palette import UNCERTAIN_COLOR, Color

ERROR_COLOR = (255, 150, 150)


class StatusMessage(NamedTuple):
    """The outcome of a command or task."""

    text: str = ""
    is_error: bool = False


def format_status(spine: Spine | None, *, message: StatusMessage, warning: str, hint: str) -> str:
    """Return `message`, a highlighted `warning`, the summary of `spine` and `hint`, each omitted if empty.

    All arguments are plain text. The most important lines come first, because the status area has a fixed height.
    """
    lines = []
    if message.text:
        lines.append(_highlight(message.text, ERROR_COLOR) if message.is_error else f"<b>{escape(message.text)}</b>")
    if warning:
        lines.append(_highlight(warning, UNCERTAIN_COLOR))
    if spine and spine.vertebrae:
        lines += [_format_heading(spine), escape(" ".join([*spine.reasons, spine.counting, *spine.notes]))]
    if hint:
        lines.append(escape(hint))
    return "<br>".join(lines)


def _highlight(text: str, color: Color) -> str:
    """Return bold black `text` on `color`, which is legible in the light and the dark style."""
    return f'<b style="background-color: rgb{color}; color: black">&nbsp;{escape(text)}&nbsp;</b>'


def _format_heading(spine: Spine) -> str:
    """Return the status with the range of levels. For an uncertain result, the range covers the uncertain ones."""
    vertebrae = [vertebra for vertebra in spine.vertebrae if not vertebra.certain] or spine.vertebrae
    level_range = {"first": spine.label(vertebrae[0]), "last": spine.label(vertebrae[-1])}
    if spine.status == Status.UNCERTAIN:
        return _highlight(_("Uncertain: {first} to {last}").format(**level_range), UNCERTAIN_COLOR)
    if spine.confirmed:
        heading = _("Confirmed: {first} to {last}")
    elif spine.pins:
        heading = _("Pinned: {first} to {last}")
    else:
        heading = _("Confident: {first} to {last}")
    return f"<b>{heading.format(**level_range)}</b>"
