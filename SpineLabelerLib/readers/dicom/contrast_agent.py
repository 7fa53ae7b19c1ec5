"""Read from a DICOM header whether a contrast agent was given. An oral agent does not enhance bone, and is ignored."""

import re
from functools import lru_cache

from SpineLabelerLib.readers.dicom.attributes import FrameAttributes

NO_AGENT_PATTERN = r"^(n|0)$|\b(no|non|none|nil|not|without|w o|wo|native?|unenhanced|plain|ohne|sans|sin)\b|^nonc"
"""Matches a Contrast/Bolus Agent that states that none was given."""
PLACEHOLDER_PATTERN = r"(n a|na|unknown)?"
INTRAVENOUS_PATTERN = r"\b(i ?v|intravenous)\b"
ENTERAL_PATTERN = r"\b(oral|po|rectal|barium|readi ?cat|gastro[a-z]*)\b"
UNENHANCED_DESCRIPTION_PATTERN = r"\b(no|non|without|w o|wo|pre) ?(iv )?(contrast|con)\b|\b(native?|un ?enhanced)\b"


def parse_contrast_agent(attributes: FrameAttributes) -> bool | None:
    """Return whether the header states that an agent was injected, or None if it does not say."""
    has_record = bool(attributes.get_values("ContrastBolusAgentSequence"))
    has_volume = attributes.get_number("ContrastBolusVolume") > 0
    texts = map(attributes.get_text, ("ContrastBolusAgent", "ContrastBolusRoute", "SeriesDescription"))
    return _classify_texts(*texts, has_record or has_volume)


@lru_cache(maxsize=256)
def _classify_texts(agent: str, route: str, description: str, has_dose: bool) -> bool | None:
    agent, route, description = (
        " ".join(re.findall("[a-z0-9]+", text.lower())) for text in (agent, route, description)
    )
    agent = re.sub(r"\bnon ?ionic|\b(no|without) oral", "", agent).strip()
    if re.search(NO_AGENT_PATTERN, agent):
        return None if has_dose else False
    is_named = not re.fullmatch(PLACEHOLDER_PATTERN, agent)
    is_injected = bool(re.search(INTRAVENOUS_PATTERN, f"{agent} {route}")) or (
        (is_named or has_dose)
        and not re.search(ENTERAL_PATTERN, route)
        and not re.fullmatch(rf"({ENTERAL_PATTERN}|contrast|only| )+", agent)
    )
    # A protocol's agent is often copied to its unenhanced series, so a contradiction proves neither.
    if re.search(UNENHANCED_DESCRIPTION_PATTERN, description):
        return None if is_injected else False
    return is_injected or None
