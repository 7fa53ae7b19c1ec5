"""The caption of the PNG outputs: the status, then the findings and limits in the words of the report."""

from collections.abc import Iterator, Sequence

from PIL import Image, ImageDraw, ImageFont

from SpineLabelerLib.result.report import describe_limits
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.spine.vertebra import Status
from SpineLabelerLib.writers.annotations import get_finding_color
from SpineLabelerLib.writers.canvas import MUTED_COLOR, PADDING_PIXELS, TEXT_COLOR
from SpineLabelerLib.writers.palette import UNCERTAIN_COLOR

MIN_IMAGE_WIDTH_PIXELS = 480
FONT_SIZE_PIXELS = 15
LINE_HEIGHT_PIXELS = 20


def add_caption(image: Image.Image, spine: Spine, extra_sentences: Sequence[str] = ()) -> Image.Image:
    """Return `image` above the status, reasons, notes, findings, `extra_sentences` and limits of `spine`."""
    status_color = UNCERTAIN_COLOR if spine.status == Status.UNCERTAIN else TEXT_COLOR
    sections = [
        ([spine.status.capitalize(), *spine.reasons, *spine.notes], status_color),
        *(([finding.text], get_finding_color(finding)) for finding in spine.findings),
        (list(extra_sentences), TEXT_COLOR),
        (list(describe_limits(spine)) if spine.vertebrae else [], MUTED_COLOR),
    ]
    width, font = max(MIN_IMAGE_WIDTH_PIXELS, image.width), ImageFont.load_default(FONT_SIZE_PIXELS)
    lines = [
        (line, color)
        for sentences, color in sections
        for sentence in sentences
        for line in _wrap_text(sentence, font, width - 2 * PADDING_PIXELS)
    ]
    top = image.height + PADDING_PIXELS
    padded = image.crop((0, 0, width, top + LINE_HEIGHT_PIXELS * len(lines) + PADDING_PIXELS))
    draw = ImageDraw.Draw(padded)
    for index, (line, color) in enumerate(lines):
        draw.text((PADDING_PIXELS, top + index * LINE_HEIGHT_PIXELS), line, color, font)
    return padded


def _wrap_text(text: str, font: ImageFont.FreeTypeFont | ImageFont.ImageFont, max_width_pixels: int) -> Iterator[str]:
    line = ""
    for word in text.split():
        if line and font.getlength(f"{line} {word}") > max_width_pixels:
            yield line
            line = word
        else:
            line = f"{line} {word}".lstrip()
    yield line
