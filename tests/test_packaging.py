"""What the packages hold, and when a build is stale. Nothing here compiles or uses the network."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from dripgate.build import describe_build, is_compiled
from scripts.compiled_modules import SHARED_MODULE, SUFFIX, SourceTree

ROOT = Path(__file__).parents[1]
GENERATED = shutil.ignore_patterns("*.so", "__pycache__", "*.egg-info")
NO_COMPILER = {"CC": "/bin/false", "DRIPGATE_BUILD": ""}


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def run_python(folder, *arguments, **environment):
    command, env = [sys.executable, *arguments], os.environ | environment
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


def build(kind, folder, **environment):
    script = f"from setuptools import build_meta; build_meta.build_{kind}('dist')"
    return run_python(folder, "-c", script, **NO_COMPILER | environment)


def copy_project(folder):
    for name in ["proxy", "scripts"]:
        shutil.copytree(ROOT / name, folder / name, ignore=GENERATED)
    for name in ["MANIFEST.in", "README.md", "pyproject.toml", "setup.py"]:
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def package_files(tmp_path_factory):
    return files_in(copy_project(tmp_path_factory.mktemp("clean")) / "proxy")


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    """An unpacked sdist, made without a compiler from a folder that has been built in."""
    project = copy_project(tmp_path_factory.mktemp("project"))
    for name in [f"proxy/dripgate/clock{SUFFIX}", "proxy/dripgate/clock.c", "tests/test_one.py"]:
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).touch()
    built = build("sdist", project)
    assert built.returncode == 0, built.stderr
    with tarfile.open(next(project.glob("dist/*.tar.gz"))) as archive:
        archive.extractall(project / "unpacked", filter="data")
    return next(project.glob("unpacked/*"))


def test_the_sdist_holds_every_source_and_nothing_generated(sdist, package_files):
    held = {name for name in files_in(sdist / "proxy") if name.startswith("dripgate/")}
    assert held == package_files
    assert {Path(name).suffix for name in held} >= {".h", ".pxd", ".pyx"}
    assert not (sdist / "tests").exists()


def test_without_a_compiler_the_sdist_gives_a_whole_wheel_that_runs(sdist, package_files, tmp_path):
    built = build("wheel", sdist)
    assert built.returncode == 0, built.stderr
    with zipfile.ZipFile(next(sdist.glob("dist/*-py3-none-any.whl"))) as wheel:
        wheel.extractall(tmp_path)
    assert {name for name in files_in(tmp_path) if ".dist-info/" not in name} == package_files
    version = run_python(tmp_path, "-m", "dripgate", "--version")
    assert version.stdout.endswith("(uncompiled)\n")


@pytest.mark.parametrize(
    ("wanted", "error"),
    [("compiled", "needs a C compiler"), ("yes", "must be compiled or uncompiled, not 'yes'")],
)
def test_a_build_that_cannot_be_made_is_an_error(sdist, wanted, error):
    built = build("wheel", sdist, DRIPGATE_BUILD=wanted)
    assert built.returncode == 1
    assert error in built.stderr
    assert "Traceback" not in built.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
async def test_workers_run_the_same_build_as_the_tests(launch):
    proxy = await launch()
    assert await proxy.statuses(1) == [200]
    await proxy.logs(rf"\({describe_build()}\) is starting")
    mapped = [Path(f"/proc/{pid}/maps").read_text() for pid in proxy.workers]
    assert any(f"dripgate/frontends/client{SUFFIX}" in each for each in mapped) == is_compiled()


@pytest.fixture
def project(tmp_path):
    """A copy of the project, built in place by setup.py with empty files for modules."""
    script = """if True:
        import runpy, sys
        from unittest import mock

        def touch_modules(command):
            for extension in command.extensions:
                open(command.get_ext_fullpath(extension.name), "w").close()

        sys.argv = ["setup.py", "build_ext", "--inplace"]
        with (
            mock.patch("scripts.compiled_modules.should_compile"),
            mock.patch("Cython.Build.cythonize", lambda extensions, **_: extensions),
            mock.patch("setuptools.command.build_ext.build_ext.run", touch_modules),
        ):
            runpy.run_path("setup.py", run_name="__main__")
    """
    built = run_python(copy_project(tmp_path), "-c", script)
    assert built.returncode == 0, built.stderr
    return tmp_path


def test_a_change_outdates_only_the_modules_that_it_goes_into(project):
    tree = SourceTree(project)

    def stale_with(name, content):
        """None removes the file. It is put back afterwards, with a new timestamp."""
        path = project / "proxy/dripgate" / name
        original = path.read_bytes()
        path.unlink()
        if content is not None:
            path.write_text(content)
            os.utime(path, (0, 0))
        stale = {module.removeprefix("dripgate.") for module in tree.stale()}
        path.write_bytes(original)
        assert tree.stale() == []
        return stale

    assert stale_with("cli.py", "#") == set()
    assert stale_with("clock.py", "#") == {"clock"}
    assert stale_with(f"clock{SUFFIX}", None) == {"clock"}
    assert stale_with("http/native.h", "//") == {"http.native"}
    assert stale_with("http/native.pyx", None) == {"http.native"}
    assert stale_with("frontends/server.py", None) == {"frontends.server"}
    for content in ["#", None]:
        stale = stale_with("stores/local/table.pxd", content)
        assert {"stores.local.table", "stores.local.zone"} <= stale
        assert "clock" not in stale
    assert len(stale_with("../../setup.py", "#")) == len(tree.sources())


def test_a_stale_build_stops_pytest_and_is_removed_if_there_is_no_compiler(project):
    shutil.copytree(ROOT / "tests/support", project / "tests/support", ignore=GENERATED)
    (project / "proxy/dripgate/clock.py").write_text("")
    stopped = run_python(project, "-m", "pytest", PYTHONPATH=str(project / "proxy"))
    assert stopped.returncode == pytest.ExitCode.USAGE_ERROR
    assert "the build is stale (dripgate.clock). Run `make compile`." in stopped.stderr

    assert SHARED_MODULE in SourceTree(project).built()
    compiled = run_python(project, "-m", "scripts.compile", **NO_COMPILER)
    assert compiled.returncode == 0
    assert "will run uncompiled" in compiled.stderr
    assert SourceTree(project).built() == {}
