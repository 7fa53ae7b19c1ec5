import re
from pathlib import Path

import SpineLabelerLib


def test_library_does_not_change_warning_filters():
    """The filters belong to the application, and `warnings.catch_warnings` is not thread-safe."""
    pattern = re.compile(r"\b(catch_warnings|simplefilter|filterwarnings|resetwarnings)\(")
    paths = Path(SpineLabelerLib.__file__).parent.rglob("*.py")
    assert [path.name for path in paths if pattern.search(path.read_text("utf-8"))] == []
