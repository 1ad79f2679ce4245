"""Rules for the source as a whole."""

import re
from collections import Counter

from tests.support import ROOT


def test_no_class_name_is_defined_twice():
    texts = [path.read_text() for path in (ROOT / "src").rglob("*.py")]
    names = Counter(name for text in texts for name in re.findall(r"(?m)^class (\w+)", text))
    assert "Job" in names and [name for name in names if names[name] > 1] == []
