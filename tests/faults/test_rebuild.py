import signal

import pytest

from everlearn.daemon import Engine
from support.daemon import VECTORS, environment, run_cli
from support.data import VECTOR, clusters
from support.forks import Fork

pytestmark = pytest.mark.integration

SIGNAL_AT_THE_MANIFEST = """
import os
from everlearn.memory.folder.state_folder import StateFolder
StateFolder.record = lambda *_: os.kill(os.getpid(), {})
"""


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_rebuild_that_was_stopped_can_be_run_again(tmp_path, how):
    old, new, log, prelude = (tmp_path / name for name in ("old", "new", "log", "prelude.py"))
    with Engine(old, encoder=VECTOR) as engine:
        engine.learn(clusters(20))
    prelude.write_text(SIGNAL_AT_THE_MANIFEST.format(int(how)))
    log.touch()
    env = environment(**VECTORS, state_dir=old) | {"FORK_PRELUDE": str(prelude)}
    assert Fork(["rebuild", str(new)], env, log).wait(120) in (128 + how, -how)
    assert (new / "ledger.sqlite").exists() == (how == signal.SIGKILL)

    assert "Rebuilt 20 examples" in run_cli("rebuild", new, **VECTORS, state_dir=old).stdout
    assert not (new / "rebuild.pending").exists()
