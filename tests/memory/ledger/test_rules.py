import bisect

from everlearn.memory.ledger import Rules, make_stamp


def test_a_chain_of_renames_is_walked_once_for_all_the_examples(monkeypatch):
    rules = Rules((make_stamp(1000 + n), "ab"[n % 2], "ba"[n % 2]) for n in range(201))
    looks, search = [], bisect.bisect_right
    monkeypatch.setattr(bisect, "bisect_right", lambda *a, **k: looks.append(1) or search(*a, **k))
    assert {rules.resolve("a", make_stamp(time)) for time in range(1000)} == {"b"}
    assert len(looks) < 1300

    rules.add(make_stamp(5000), "b", None)
    assert rules.resolve("a", make_stamp(1)) is None
