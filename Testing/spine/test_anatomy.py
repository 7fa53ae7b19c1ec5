from SpineLabelerLib.spine.anatomy import VERSE_CODES


def test_verse_codes_match_published_values():
    published = {"C1": 1, "C7": 7, "T1": 8, "T12": 19, "L1": 20, "L5": 24, "L6": 25, "S1": 26, "T13": 28}
    assert {level: VERSE_CODES[level] for level in published} == published


def test_verse_codes_are_unique():
    assert len(set(VERSE_CODES.values())) == 27
