import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx
import pytest
from click.testing import CliRunner

from detectd.cli import main
from detectd_models import sources
from detectd_models.adding import add_source
from detectd_models.errors import ModelError
from detectd_models.options import ImportOptions
from detectd_models.repository import Repository
from detectd_runtime.manifest import FORMAT, Manifest

FILES = {"graph.onnx", "manifest.json", "model.py", "source.sha256"}


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "models")


def add(repository, name, *labels):
    manifest = Manifest(family="test", labels=labels, width=8, height=8, resize="stretch")
    return repository.add(
        name,
        onnx.ModelProto(doc_string=labels[0], opset_import=[{"version": 17}]),
        manifest,
        labels[0],
    )


def whole_models(repository):
    """Return each model's first label, having checked every folder that Triton would look at."""
    seen = {}
    for home in filter(Path.is_dir, repository.path.iterdir()):
        entry = repository.get(home.name)
        for version in filter(Path.is_dir, home.iterdir()):
            assert {path.name for path in version.iterdir()} == FILES
        beside = Manifest.read(entry.folder)
        assert entry.manifest == beside
        assert onnx.load(entry.folder / "graph.onnx").doc_string == beside.labels[0]
        seen[home.name] = beside.labels[0]
    return seen


def test_the_previous_version_stays_and_older_ones_go(repository):
    for label in "abcd":
        entry = add(repository, "m", label)
    assert repository.models() == [entry]
    assert sorted(path.name for path in entry.folder.parent.iterdir()) == ["3", "4", "config.pbtxt"]
    assert [path.name for path in repository.path.parent.iterdir()] == ["models"]


def test_a_held_version_stays_until_it_is_let_go(repository):
    first = add(repository, "m", "a")
    with first.held():
        for label in "bcd":
            add(repository, "m", label)
        kept = sorted(path.name for path in first.folder.parent.iterdir())
    assert kept == ["1", "3", "4", "config.pbtxt"]
    add(repository, "m", "e")
    assert not first.folder.exists()


def label(entry):
    return entry.manifest.labels[0]


def test_a_second_rollback_undoes_the_first(repository):
    add(repository, "m", "a")
    with pytest.raises(ModelError, match="no earlier version"):
        repository.roll_back("m")
    add(repository, "m", "b")
    for expected in [(3, "a", "a", "1"), (4, "b", "b", "2"), (5, "a", "a", "3")]:
        entry = repository.roll_back("m")
        assert (entry.version, label(entry), entry.fingerprint, entry.rollback_of) == expected
        assert onnx.load(entry.folder / "graph.onnx").doc_string == label(entry)
    assert repository.models() == [entry] == [add(repository, "m", "a")]
    with pytest.raises(ModelError, match="no model absent"):
        repository.roll_back("absent")


def test_the_commands_speak_of_a_rollback(repository, shared):
    def run(*arguments):
        arguments = [*map(str, arguments), "--repository", str(repository.path)]
        return CliRunner().invoke(main, arguments, catch_exceptions=False).output

    source = [shared / "models/yolo-fastest-1.1", "--name", "m", "--size", 64]
    add(repository, "m", "a")
    assert "overrides" not in run("add", *source)
    assert "m version 3 is a copy of version 1\nNo running server" in run("rollback", "m")
    heading, row = run("list").splitlines()
    assert row[heading.index("EARLIER") :] == "2 (the current one is a rollback to 1)"
    assert "version 4, which overrides the rollback to version 1" in run("add", *source)


DAMAGE = {
    "nothing but zeros": lambda content: bytes(len(content)),
    "cut in half": lambda content: content[: len(content) // 2],
    "empty": lambda content: b"",
    "deleted": None,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("file", ["config.pbtxt", "2/graph.onnx", "2/manifest.json"])
def test_adding_again_mends_a_damaged_file(repository, file, damage):
    for name in ("m", "n"):
        add(repository, name, "a")
        add(repository, name, "b")
        path = repository.path / name / file
        path.write_bytes(DAMAGE[damage](path.read_bytes())) if DAMAGE[damage] else path.unlink()
    if file == "config.pbtxt":
        assert [label(entry) for entry in repository.models()] == ["b", "b"]
    mended = add(repository, "m", "b")
    assert (mended.version, repository.holding("m", "b")) == (3, mended)
    assert onnx.load(mended.folder / "graph.onnx").doc_string == "b"
    assert label(repository.roll_back("m")) == ("b" if file == "config.pbtxt" else "a")
    repository.remove("n")
    assert repository.names() == ["m"]


def test_the_default_is_the_first_model_that_was_added(repository):
    def default():
        return repository.default(repository.names())

    for name in "mzb":
        add(repository, name, "a")
    assert default() == "m"
    repository.remove("m")
    assert default() == "b"
    add(repository, "a", "a")
    assert default() == "b"


CHANGE = """
import os, signal, sys
from pathlib import Path
from tests.models.test_repository import Repository, add

def kill_at(step):
    def hook(event, arguments):
        nonlocal step
        if event in ("os.rename", "shutil.rmtree") or event == "open" and arguments[1] == "w":
            if (step := step - 1) == 0:
                os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(hook)

for step in sys.stdin:
    if (child := os.fork()) == 0:
        repository = Repository(Path(sys.argv[1]))
        kill_at(int(step))
        add(repository, "m", "new")
        add(repository, "n", "new")
        repository.remove("o")
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


def test_a_kill_before_any_step_leaves_only_whole_models(repository):
    command, states = [sys.executable, "-c", CHANGE, repository.path], []
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    before = Repository(repository.path.with_name("before"))
    for name, label in [("m", "older"), ("m", "old"), ("o", "old")]:
        add(before, name, label)
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes) as changer:
        for step in itertools.count(1):
            shutil.rmtree(repository.path, ignore_errors=True)
            shutil.copytree(before.path, repository.path)
            print(step, file=changer.stdin, flush=True)
            status = int(changer.stdout.readline())
            if (state := whole_models(repository)) not in states:
                states.append(state)
            if status != -signal.SIGKILL:
                break
            add(repository, "m", "after")
            assert whole_models(repository)["m"] == "after"
    assert status == 0
    assert states == [
        {"m": "old", "o": "old"},
        {"m": "new", "o": "old"},
        {"m": "new", "n": "new", "o": "old"},
        {"m": "new", "n": "new"},
    ]


def test_writers_take_turns(repository):
    with ThreadPoolExecutor(4) as pool:
        entries = list(pool.map(lambda label: add(repository, "m", label), "abcdefgh"))
    assert sorted(entry.version for entry in entries) == list(range(1, 9))
    assert whole_models(repository) == {"m": max(entries).manifest.labels[0]}


def test_a_repository_that_is_a_mount_of_its_own(repository, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(os, "link", refuse)
    add(repository, "m", "a")
    add(repository, "m", "b")
    assert whole_models(repository) == {"m": "b"}


@pytest.mark.parametrize("name", ["", ".", "..", "../outside", "a/b", "/tmp/x", "a\n", "a" * 101])
def test_names_cannot_reach_outside(repository, name):
    add(Repository(repository.path.parent), "outside", "a")
    for action in (repository.get, repository.remove, lambda name: add(repository, name, "a")):
        with pytest.raises(ModelError, match="cannot be a model's name"):
            action(name)
    assert [path.name for path in repository.path.parent.glob("[a-z]*")] == ["outside"]


def test_other_peoples_models_are_left_alone(repository):
    (repository.path / "theirs/1").mkdir(parents=True)
    (repository.path / "theirs/config.pbtxt").write_text('backend: "onnxruntime"')
    assert repository.models() == []
    with pytest.raises(ModelError, match="not a detectd model"):
        add(repository, "theirs", "a")
    with pytest.raises(ModelError, match="no model theirs"):
        repository.remove("theirs")
    assert (repository.path / "theirs/1").is_dir()


def test_a_newer_format_asks_for_an_upgrade(repository, caplog):
    config = add(repository, "m", "a").folder.with_name("config.pbtxt")
    ours, newer = (rf"\"format\":{number}" for number in (FORMAT, FORMAT + 1))
    config.write_text(config.read_text().replace(ours, newer))
    usable = add(repository, "n", "a")
    with pytest.raises(ModelError, match=rf"format {FORMAT + 1}.*upgrade detectd"):
        add(repository, "m", "b")
    assert repository.models() == [usable]
    assert "upgrade detectd" in caplog.text
    repository.remove("m")


@pytest.mark.slow
def test_the_ready_entry_needs_only_its_weights(repository):
    ready = Path(__file__).parents[2] / "model_repository"
    ignored = shutil.ignore_patterns("graph.onnx", "source.sha256", "__pycache__", ".lock")
    shutil.copytree(ready, repository.path, ignore=ignored)
    tracked = {path: path.read_bytes() for path in repository.path.rglob("*") if path.is_file()}
    assert repository.models() == []
    entry = add_source(repository, sources.DEFAULT, ImportOptions())
    assert repository.models() == [entry]
    assert {path: path.read_bytes() for path in tracked} == tracked
