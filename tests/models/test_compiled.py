import os
import subprocess
import sys

LOOP = """
from everlearn.models.compiled import compiled

@compiled
def double(number):
    return 2 * number

print(double(2), len(double.stats.cache_hits))
"""


def test_compiled_loops_are_kept_only_in_a_folder_that_is_named(tmp_path):
    (script := tmp_path / "loop.py").write_text(LOOP)

    def run(**named):
        env = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
        return subprocess.check_output([sys.executable, script], env=env | named, text=True).split()

    assert (run(), list(tmp_path.iterdir())) == (["4", "0"], [script])
    assert [run(NUMBA_CACHE_DIR=str(tmp_path / "kept")) for _ in range(2)] == [
        ["4", "0"],
        ["4", "1"],
    ]
