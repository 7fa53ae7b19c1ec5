"""The members of Qt, CTK and Slicer classes as PythonQt exposes them in Slicer 5.12. A desktop test verifies them.

For each class, `desktop_api.json` has the names that its "base" lacks, separated by spaces.
"""

import json
from functools import cache
from pathlib import Path

CLASSES = json.loads(Path(__file__).with_suffix(".json").read_bytes())


@cache
def get_members(class_name, kind):
    """Return the "properties", "methods" or "signals" of a class, including inherited ones."""
    entry = CLASSES[class_name]
    inherited = get_members(entry["base"], kind) if "base" in entry else frozenset()
    return inherited | frozenset(entry.get(kind, "").split())
