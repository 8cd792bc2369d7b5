import json
import logging

import pytest

from everlearn.daemon.observe.logs import configure_logs

ODD = "a\n12:00:00 error forged\r\x1b[2J\x9b2J\u202e%s{0}"


@pytest.fixture
def logged(capsys, monkeypatch):
    """What a warning with users' text in its message and in a detail comes out as."""
    package = logging.getLogger("everlearn")
    level = package.level

    def log(log_format):
        with monkeypatch.context() as patch:
            patch.setattr(logging.root, "handlers", [])
            configure_logs("info", log_format)
            package.warning(ODD, extra={"field": ODD})
        return capsys.readouterr().err

    yield log
    package.setLevel(level)
    logging.captureWarnings(False)


def test_users_text_cannot_forge_a_line_or_drive_the_terminal(logged):
    line = logged("text").removesuffix("\n")
    assert line.isprintable()
    assert line.count(r"a\n12:00:00 error forged\r\x1b[2J\x9b2J\u202e%s{0}") == 2


def test_a_json_line_holds_users_text_exactly(logged):
    line = logged("json").removesuffix("\n")
    assert line.isprintable()
    assert (json.loads(line)["message"], json.loads(line)["field"]) == (ODD, ODD)
