"""Builds the project in the current folder into a component: `python3 sdk/build.py OUTPUT`."""

import sys

if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit(f"building a plugin needs Python 3.11 or later, and {sys.executable} is {sys.version.split()[0]}")

import hashlib
import importlib.util
import json
import os
import re
import shutil
import subprocess
import tempfile
import tomllib
from pathlib import Path
from typing import Any

COMPONENTIZE_PY = "componentize-py==0.25.1"
GUEST_PYTHON = "3.14"
SDK = Path(__file__).resolve().parent
SETTINGS: dict[str, Any] = {"module": "plugin", "preload": []}


class BuildError(Exception):
    """Something that the plugin's author can fix."""


def read_project(folder: Path) -> dict[str, Any]:
    """What pyproject.toml and crds/ say of the plugin."""
    try:
        document = tomllib.loads((folder / "pyproject.toml").read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise BuildError(f"cannot read pyproject.toml: {error}") from error
    project, settings = document.get("project", {}), document.get("tool", {}).get("kubegraft", {})
    for key in ("name", "version"):
        if not isinstance(project.get(key), str):
            raise BuildError(f'pyproject.toml needs `{key} = "..."` under [project]')
    for key, value in settings.items():
        if key not in SETTINGS:
            raise BuildError(f"[tool.kubegraft] has no setting `{key}`; it has {' and '.join(SETTINGS)}")
        if not isinstance(value, type(SETTINGS[key])):
            raise BuildError(f"`{key}` under [tool.kubegraft] must be a {type(SETTINGS[key]).__name__}")
    settings = SETTINGS | settings
    entry = Path("src", *settings["module"].split("."))
    if not ((folder / entry).with_suffix(".py").is_file() or (folder / entry / "__init__.py").is_file()):
        raise BuildError(f"there is no {entry}.py; create it, or set `module` under [tool.kubegraft]")
    crds = sorted(path for path in folder.glob("crds/[!.]*") if path.suffix in (".yaml", ".yml"))
    info = {key: project.get(key, "") for key in ("name", "version", "description")}
    info["crds"] = [path.read_text("utf-8-sig") for path in crds]
    return {**settings, "info": info, "dependencies": project.get("dependencies", [])}


def install(requirements: list[str], flags: list[str], advice: str) -> Path:
    """The cache's folder with these packages, which pip fills on first use."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kubegraft").absolute()
    folder = cache / f"python-{hashlib.sha256(repr((requirements, flags)).encode()).hexdigest()[:16]}"
    if folder.is_dir():
        return folder
    if importlib.util.find_spec("pip") is None:
        raise BuildError(f"{sys.executable} has no pip; run `python3 -m ensurepip`, or `apt install python3-pip`")
    print(f"installing {', '.join(requirements)} in {folder}", file=sys.stderr)
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        staged = Path(scratch, "packages")
        staged.mkdir()
        pip = [sys.executable, "-m", "pip", "install", "--no-compile", "--only-binary=:all:", "--target", str(staged)]
        result = subprocess.run([*pip, *flags, "--", *requirements], capture_output=True, text=True, check=False)
        if result.returncode != 0:
            raise BuildError(f"{result.stderr.strip()}\n{advice}")
        try:
            staged.rename(folder)
        except OSError:
            # Another build got there first.
            if not folder.is_dir():
                raise
    return folder


def stage(project: dict[str, Any], work: Path) -> list[Path]:
    """Copies the code, since the guest's interpreter writes bytecode beside it. The order is `layout.py`'s."""
    sdk, sources, dependencies = work / "sdk", work / "src", work / "dependencies"
    ignore = shutil.ignore_patterns("__pycache__", ".*")
    shutil.copytree(SDK / "kubegraft", sdk / "kubegraft", ignore=ignore)
    (sdk / "kubegraft/_component/project.json").write_text(json.dumps(project))
    exports = "from kubegraft._component.exports import Lifecycle, Reconciler, Router, Webhooks"
    (sdk / "kubegraft_exports.py").write_text(exports)
    shutil.copytree("src", sources, ignore=ignore)
    dependencies.mkdir()
    if project["dependencies"]:
        flags = ["--platform=any", "--implementation=py", f"--python-version={GUEST_PYTHON}"]
        advice = "each dependency of a plugin needs a pure-Python wheel, named *-none-any.whl"
        shutil.copytree(install(project["dependencies"], flags, advice), dependencies, dirs_exist_ok=True)
    return [sdk, sources, dependencies]


def build(output: Path) -> None:
    """Writes the component, or leaves `output` as it was."""
    project = read_project(Path.cwd())
    toolchain = install([COMPONENTIZE_PY], [], f"could not install {COMPONENTIZE_PY}, which builds the component")
    with tempfile.TemporaryDirectory(prefix="kubegraft-") as scratch:
        work = Path(scratch)
        # Given no environment, it would put the packages of the machine's Python within the plugin's reach.
        (work / "environment/lib/site-packages").mkdir(parents=True)
        environment = os.environ | {"PYTHONPATH": str(toolchain), "VIRTUAL_ENV": str(work / "environment")}
        command = [sys.executable, "-c", "import componentize_py; componentize_py.script()"]
        command += ["--wit-path", str(SDK / "wit"), "--world", "program", "componentize"]
        command += [f"--python-path={folder}" for folder in stage(project, work)]
        command += ["kubegraft_exports", "--output", "plugin.wasm"]
        result = subprocess.run(command, cwd=work, env=environment, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            ours = re.search("<kubegraft>(.*?)</kubegraft>", result.stderr, re.DOTALL)
            raise BuildError(ours[1] if ours else result.stderr.strip())
        output.parent.mkdir(parents=True, exist_ok=True)
        # A host that watches the file must never see half of it.
        partial = output.with_name(f".{output.name}.{os.getpid()}")
        shutil.copyfile(work / "plugin.wasm", partial)
        partial.replace(output)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: python3 sdk/build.py OUTPUT")
    try:
        build(Path(sys.argv[1]))
    except (BuildError, OSError) as failure:
        sys.exit(str(failure))
