import doctest
import importlib
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = ("daemon", "memory", "models", "bench")
FILES = sorted(
    path.relative_to(ROOT)
    for folder in FOLDERS
    for path in (ROOT / folder).rglob("*")
    if path.is_file() and "__pycache__" not in path.parts
)
WITH_EXAMPLES = [p for p in FILES if p.suffix == ".py" and ">>>" in (ROOT / p).read_text()]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for name in (*FILES, "pyproject.toml", "README.md", "LICENSE"):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name)
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", source]
    subprocess.run(command, check=True, capture_output=True)
    with zipfile.ZipFile(next((source / "dist").glob("*.whl"))) as archive:
        yield archive


def test_the_wheel_holds_every_file_of_the_tree(wheel):
    packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert packed == {f"everlearn/{path.as_posix()}" for path in FILES}


def test_the_demo_runs_from_the_wheel_outside_the_checkout(wheel, tmp_path):
    wheel.extractall(tmp_path)
    code = "import everlearn.daemon.cli as cli; print(cli.__file__); cli.main()"
    output = subprocess.check_output([sys.executable, "-c", code, "demo"], cwd=tmp_path, text=True)

    assert output.startswith(str(tmp_path))
    ours, plain = re.search(
        r"everlearn ([\d.]+)%, plain online classifier ([\d.]+)%", output
    ).groups()
    assert float(ours) >= 85 > float(plain)
    assert "Answer: refund" in output


@pytest.mark.parametrize("path", WITH_EXAMPLES, ids=str)
def test_docstring_examples_hold(path):
    module = importlib.import_module(".".join(["everlearn", *path.with_suffix("").parts]))
    result = doctest.testmod(module)
    assert (result.failed, result.attempted > 0) == (0, True)


def test_each_layer_imports_only_those_below_it():
    allowed = {"memory": [], "models": ["memory"], "daemon": ["memory", "models"], "bench": FOLDERS}
    for path in (path for path in FILES if path.suffix == ".py"):
        pattern = rf"from {re.escape('.' * len(path.parts))}(\w+)"
        assert set(re.findall(pattern, (ROOT / path).read_text())) <= {*allowed[path.parts[0]]}, (
            path
        )
