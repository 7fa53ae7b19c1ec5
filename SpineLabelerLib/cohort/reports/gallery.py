"""Render one offline HTML page of a cohort's results, with the uncertain ones first."""

from html import escape

from SpineLabelerLib.cohort.reports.rows import ERROR, EXCLUDED, SKIPPED, WAITING, EntryRows, SummaryRow
from SpineLabelerLib.cohort.storage.scan_state import ManifestEntry
from SpineLabelerLib.spine.vertebra import Status

STATUS_ORDER = (Status.UNCERTAIN, ERROR, Status.NO_SPINE, SKIPPED, WAITING, Status.CONFIDENT, EXCLUDED)
PAGE_HEADER = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src 'self' file:; style-src 'unsafe-inline'">
<title>SpineLabeler results</title>
<style>
body { background: #14161a; color: #e6e6e6; font: 15px/1.4 system-ui, sans-serif; margin: 2rem }
a { color: #8ecbff }
section { display: flex; flex-wrap: wrap; gap: 1rem; align-items: start }
figure { margin: 0; padding: .7rem; background: #20242b; border-top: 4px solid #777; min-width: 290px }
figure.uncertain { border-color: #ff8c32 } figure.error { border-color: #f55 }
figure.confident { border-color: #46e6aa }
figure:has(img) { min-height: 200px }
figcaption { contain: inline-size; overflow-wrap: anywhere }
img { max-width: 100%; background: #000 }
</style>
<h1>SpineLabeler results</h1>
"""


def render_gallery(entry_rows: EntryRows) -> str:
    """Return the page's HTML: a section for each status, sorted by ascending confidence."""
    figures_by_status: dict[str, list[str]] = {status: [] for status in STATUS_ORDER}
    for entry, row in sorted(entry_rows, key=lambda pair: pair[1].confidence or 0):
        figures_by_status[row.status].append(_render_figure(entry, row))
    sections = {status: figures for status, figures in figures_by_status.items() if figures}
    links = " · ".join(f'<a href="#{status}">{len(figures)} {status}</a>' for status, figures in sections.items())
    parts = [PAGE_HEADER, f"<p>{links}</p>"]
    for status, figures in sections.items():
        parts += [f'<h2 id="{status}">{status.capitalize()}</h2><section>', *figures, "</section>"]
    return "\n".join(parts)


def _render_figure(entry: ManifestEntry, row: SummaryRow) -> str:
    image = f'<img loading="lazy" alt="The labelled scan" src="{escape(row.thumbnail)}">' if row.thumbnail else ""
    confidence_text = "checked by a person" if row.decided else f"confidence {row.confidence or 0:.3f}"
    lines = [row.levels and f"{row.levels}, {confidence_text}", row.findings, row.message, row.note]
    caption = "<br>".join([f"<b>{escape(entry.scan)}</b>", *(escape(line) for line in lines if line)])
    return f'<figure class="{row.status}">{image}<figcaption>{caption}</figcaption></figure>'
