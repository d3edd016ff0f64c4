import pytest

from hpu_patches.errors import InputError
from hpu_patches.sources import Repository, open_release
from hpu_patches.sources.packages import SourcePackage
from tests.support.histories import History, git


@pytest.fixture
def history(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    history = History(tmp_path / "upstream")
    history.commit("[Core] Add a size (#12)", {"vllm/core.py": "SIZE = 1\n", "csrc/a.cu": "// a\n"})
    history.commit('Revert "x (#3)" (#13)', {"vllm/core.py": "SIZE = 2\n"})
    return history


def opened(location, revision):
    return open_release(f"git:{revision}", Repository(str(location)))


def core_of(release):
    return release.package.read(release.package.find("vllm.core"))


@pytest.mark.parametrize("form", ["checkout", "bare", "url"])
def test_a_commit_is_read_from_any_repository(history, tmp_path, form):
    git(tmp_path, "clone", "--quiet", "--bare", history.root, "bare")
    location = {"checkout": history.root, "bare": tmp_path / "bare", "url": history.root.as_uri()}
    (history.root / "vllm/core.py").write_text("SIZE = 'not committed'\n")
    assert core_of(opened(location[form], "main")) == b"SIZE = 2\n"
    assert core_of(opened(location[form], "HEAD~1")) == b"SIZE = 1\n"
    assert history.git("status", "--porcelain") == "M vllm/core.py"


def test_a_commit_lists_the_modules_that_its_checkout_does(history):
    names = ["a.py", "a/__init__.py", "ns/deep/b.py", "_version.py", "x.y/c.py", "d.json", "é.py"]
    history.commit("More", {f"vllm/{name}": "" for name in names})
    package, checkout = opened(history.root, "main").package, history.root / "vllm"
    checkout = SourcePackage("vllm", checkout)

    def view(source):
        found = {name: source.find(name) for name in (*source.files, "vllm.ns.deep", "vllm.no")}
        return {name: path and source.relative(path) for name, path in found.items()}

    assert view(package) == view(checkout)
    assert view(package)["vllm.a"] == "vllm/a/__init__.py"


def test_a_commit_knows_its_pull_request_and_its_changes(history):
    repository = Repository(str(history.root))
    commit = repository.commit("main")
    assert (commit.pull_request, commit.parent.pull_request) == (13, 12)
    assert commit.parent.parent.pull_request is None
    assert commit.url.endswith("/vllm/pull/13")
    changes = {path: (old, repository.read(new)) for path, old, new in commit.parent.changes()}
    assert changes == {"csrc/a.cu": (None, b"// a\n"), "vllm/core.py": (None, b"SIZE = 1\n")}


@pytest.mark.parametrize(
    ("tag", "at_tag", "later"),
    [("v0.20.0", "0.20.0", "0.20.1"), ("v0.21.0rc1", "0.21.0", "0.21.0")],
)
def test_the_version_comes_from_the_nearest_tag(history, tag, at_tag, later):
    history.git("tag", "v0.1.0", history.first)
    history.git("tag", tag, "HEAD~1")
    for location in (history.root, history.root.as_uri()):
        assert [str(opened(location, rev).version) for rev in (tag, "main")] == [at_tag, later]


def test_without_tags_only_a_range_needs_a_version(history, monkeypatch):
    release = opened(history.root, "main")
    assert release.is_in("*")
    with pytest.raises(InputError, match=r"no tag .* Set HPU_PATCHES_VLLM_VERSION"):
        release.is_in(">=0.20")
    monkeypatch.setenv("HPU_PATCHES_VLLM_VERSION", "0.21.0")
    assert opened(history.root, "main").is_in(">=0.20")


def test_a_clone_has_only_the_blobs_that_were_needed(history, tmp_path):
    assert core_of(opened(history.root.as_uri(), "main")) == b"SIZE = 2\n"
    (clone,) = (tmp_path / "cache/hpu-patches/clones").glob("[!.]*")
    listed = git(clone, "rev-list", "--objects", "--missing=print", "main").split()
    absent = {history.git("rev-parse", name) for name in ("main:csrc/a.cu", "main~:vllm/core.py")}
    assert {row[1:] for row in listed if row.startswith("?")} == absent


def test_a_branch_is_fetched_anew_and_an_id_works_offline(history, tmp_path):
    url, old = history.root.as_uri(), history.git("rev-parse", "main")
    core_of(opened(url, "main"))
    history.commit("Newer", {"vllm/core.py": "SIZE = 3\n"})
    assert core_of(opened(url, "main")) == b"SIZE = 3\n"
    history.root.rename(tmp_path / "gone")
    assert core_of(opened(url, old)) == core_of(opened(url, old[:8])) == b"SIZE = 2\n"
    with pytest.raises(InputError, match="cannot fetch from"):
        opened(url, "main")


def test_an_open_pull_request_is_fetched(history):
    history.git("update-ref", "refs/pull/7/head", history.commit("New", {"vllm/core.py": "A = 7"}))
    history.git("reset", "--quiet", "--hard", "HEAD~1")
    assert core_of(opened(history.root.as_uri(), "pull/7/head")) == b"A = 7"


def test_a_password_is_neither_shown_nor_stored(history, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with pytest.raises(InputError, match=r"cannot fetch from http://127\.0\.0\.1:1/vllm") as error:
        opened("http://me:secret@127.0.0.1:1/vllm", "main")
    assert "secret" not in str(error.value)
    files = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert files and not any(b"secret" in path.read_bytes() for path in files)


@pytest.mark.parametrize(
    ("revision", "message"),
    [
        ("mian", "has no commit, branch or tag `mian`"),
        ("0" * 40, "has no commit"),
        ("main:vllm", "has no commit"),
        ("main~1..main", "has no commit"),
        ("^main", "has no commit"),
        ("", "names no commit"),
        ("--all", "names no commit"),
    ],
)
def test_an_unknown_revision_is_refused(history, revision, message):
    for location in (history.root, history.root.as_uri()):
        with pytest.raises(InputError, match=message):
            opened(location, revision)


def test_what_is_no_repository_of_vllm_is_refused(history, tmp_path):
    (tmp_path / "plain").mkdir()
    with pytest.raises(InputError, match="not a git repository"):
        opened(tmp_path / "plain", "main")
    with pytest.raises(InputError, match="neither a folder nor a URL"):
        opened("--bare", "main")
    history.commit("Remove", {"vllm/__init__.py": None})
    with pytest.raises(InputError, match="is not vLLM's source"):
        _ = opened(history.root, "main").package


def test_a_shallow_clone_is_named_as_the_cause(history, tmp_path):
    git(tmp_path, "clone", "--quiet", "--depth=1", history.root.as_uri(), "shallow")
    repository = Repository(str(tmp_path / "shallow"))
    for ask in (lambda: repository.commit(history.first), lambda: repository.commit("main").parent):
        with pytest.raises(InputError, match=r"shallow clone.*--unshallow"):
            ask()


def test_a_missing_git_is_named(history, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="needs the program `git`"):
        opened(history.root, "main")


def test_a_hook_s_variables_do_not_redirect_git(history, tmp_path, monkeypatch):
    other = History(tmp_path / "other")
    monkeypatch.setenv("GIT_DIR", str(other.root / ".git"))
    assert core_of(opened(history.root, "main")) == b"SIZE = 2\n"


def test_a_line_of_commits_needs_an_ancestor(history):
    repository = Repository(str(history.root))
    first, last = repository.commit(history.first), repository.commit("main")
    assert [commit.pull_request for commit in repository.line(first, last)] == [None, 12, 13]
    with pytest.raises(InputError, match=r"not an ancestor .* swap them"):
        repository.line(last, first)
    history.git("switch", "--quiet", "--create", "side", history.first)
    side = repository.commit(history.commit("Aside"))
    with pytest.raises(InputError, match=f"part at git:{history.first[:10]}"):
        repository.line(side, last)
