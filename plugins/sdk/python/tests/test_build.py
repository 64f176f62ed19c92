import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = '[project]\nname = "a"\nversion = "1"\n'


@pytest.mark.parametrize(
    ("pyproject", "message"),
    [
        ("[project", "cannot read pyproject.toml"),
        ('[project]\nname = "a"', 'needs `version = "..."`'),
        (PROJECT + "[tool.kubegraft]\nmodul = 'a'", "no setting `modul`; it has module and preload"),
        (PROJECT + "[tool.kubegraft]\npreload = 'csv'", "must be a list"),
        ("\ufeff" + PROJECT, "there is no src/plugin.py"),
    ],
)
def test_a_wrong_project_is_refused_with_its_fix(tmp_path, pyproject, message):
    (tmp_path / "pyproject.toml").write_text(pyproject, "utf-8")
    script = Path(__file__).parent.parent / "build.py"
    result = subprocess.run([sys.executable, script, "out.wasm"], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert message in result.stderr
