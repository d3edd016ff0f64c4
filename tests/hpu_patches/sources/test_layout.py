"""Finding a plugin's modules in the layouts that projects have."""

import os

import pytest

from hpu_patches import InputError
from hpu_patches.manifest import load_manifest
from hpu_patches.sources.entry_points import declared_entry_points
from hpu_patches.sources.plugin import find_plugin
from tests.support.toys import manifest_text

ENTRY_POINT = '[project.entry-points."vllm.general_plugins"]\nacme = "{}:register"\n'


def build(root, layout):
    """Each word is an empty file, `link->target`, or `file<module` for a file that imports it."""
    for word in layout.split():
        name, _, target = word.partition("->")
        name, _, imported = name.partition("<")
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if target:
            (root / name).symlink_to(target)
        else:
            (root / name).write_text(imported and f"from {imported} import x\n")
    return root


def modules(plugin):
    names = [name for package in plugin.packages for name in package.files]
    assert plugin.file_count == len(names)
    return " ".join(sorted(names))


def unread(plugin, root):
    return {str(path.relative_to(root)): reason for path, reason in plugin.unread}


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        ("setup.py acme/__init__.py acme/ops/norm.py", "acme acme.ops.norm"),
        ("pyproject.toml src/acme/__init__.py", "acme"),
        ("pyproject.toml src/acme.py", "acme"),
        ("pyproject.toml src/acme/core.py", "acme.core"),
        ("setup.py collect_env.py python/acme/__init__.py", "acme collect_env"),
        ("setup.py bindings/python/acme/__init__.py<acme.core", "acme"),
        ("setup.py code/acme/__init__.py<acme.core", "acme"),
        ("setup.py my-plugin/acme/__init__.py", "acme"),
        ("pyproject.toml hatch_build.py acme/plug/__init__.py", "acme.plug hatch_build"),
        ("pyproject.toml src/acme/labs/plug/__init__.py", "acme.labs.plug"),
        ("pyproject.toml acme/vllm/__init__.py<vllm.config", "acme.vllm"),
        ("pyproject.toml acme/core.py", "acme.core"),
        ("pyproject.toml acme/__init__.py<extra.core extra/core.py", "acme extra.core"),
        ("pyproject.toml src/acme/__init__.py<src.acme", "src.acme"),
        ("pyproject.toml __init__.py acme/__init__.py<acme.core", "acme"),
        (".git/HEAD plugins/a/setup.py plugins/a/src/one/__init__.py", "one"),
        (
            ".git/HEAD a/setup.py a/acme/one/__init__.py b/setup.py b/src/acme/two/__init__.py",
            "acme.one acme.two",
        ),
        ("acme/__init__.py other/__init__.py", "acme other"),
        ("acme/__init__.py<acme.core run.py", "acme run"),
        ("one.py two.py", "project.one project.two"),
        ("plug/__init__.py<project.plug", "project.plug"),
        ("setup.py acme/__init__.py acme/ops->../../ops ../ops/norm.py", "acme acme.ops.norm"),
        ("setup.py acme->../elsewhere ../elsewhere/__init__.py", "acme"),
        ("setup.py acme/__init__.py acme/build/__init__.py", "acme acme.build"),
    ],
)
def test_a_projects_modules_are_found_under_their_names(tmp_path, layout, expected):
    assert modules(find_plugin(build(tmp_path / "project", layout))) == expected


@pytest.mark.parametrize(
    ("extra", "place", "reason"),
    [
        ("build/lib/acme/__init__.py", "build", "a build's output"),
        ("out-build/lib.linux-x86_64-3.11/acme/__init__.py", "out-build", "a build's output"),
        ("env/pyvenv.cfg env/lib/six/__init__.py", "env", "a virtual environment"),
        (".venv/pyvenv.cfg .venv/lib/six.py", ".venv", "a virtual environment"),
        ("acme/env/conda-meta/history acme/env/six.py", "acme/env", "a virtual environment"),
        ("acme/build/lib/acme/__init__.py", "acme/build", "a build's output"),
        ("tests/__init__.py", "tests", "tests"),
        ("calibration/step.py", "calibration", "scripts that no package imports"),
        ("upstream/setup.py upstream/vllm/__init__.py", "upstream", "vLLM's own package"),
        ("old-copy/acme/__init__.py", "old-copy/acme", "a second package called acme"),
        ("acme/core.orig.py", "acme/core.orig.py", "a name that cannot be imported"),
        ("acme/v1.2/core.py", "acme/v1.2", "a name that cannot be imported"),
        ("acme/again->.", "acme/again", "a link to a folder that is read already"),
        ("acme/top->..", "acme/top", "a link to a folder above it"),
        ("acme/ops->../absent", "acme/ops", "a link that leads nowhere"),
        ("acme/loop->loop", "acme/loop", "a link that leads nowhere"),
    ],
)
def test_what_is_left_out_is_named(tmp_path, extra, place, reason):
    plugin = find_plugin(build(tmp_path, f"pyproject.toml acme/__init__.py {extra}"))
    assert (modules(plugin), unread(plugin, tmp_path)) == ("acme", {place: reason})


def test_build_output_is_left_out_where_no_file_marks_the_project(tmp_path):
    root = build(tmp_path / "p", "acme/__init__.py build/lib/acme/__init__.py")
    assert modules(find_plugin(root)) == "acme"


def test_a_pipe_is_not_opened(tmp_path):
    os.mkfifo(build(tmp_path, "acme/__init__.py") / "acme/pipe.py")
    assert unread(find_plugin(tmp_path), tmp_path) == {"acme/pipe.py": "not a regular file"}


@pytest.mark.parametrize(
    ("layout", "given", "expected"),
    [
        ("acme/__init__.py acme/ops/norm.py", "acme/ops/norm.py", "acme acme.ops.norm"),
        ("acme/__init__.py acme/v1/ops/__init__.py", "acme/v1/ops", "acme acme.v1.ops"),
        ("acme/plug/__init__.py<acme.plug.core", "acme/plug", "acme.plug"),
        ("plugins/acme/__init__.py<acme.core", "plugins/acme", "acme"),
        ("acme/__init__.py acme/ops->../ops ops/norm.py", "acme/ops", "acme acme.ops.norm"),
        ("setup.py tests/__init__.py", "tests", "tests"),
        ("one.py two.py", "one.py", "one"),
    ],
)
def test_a_part_is_read_with_its_whole_package(tmp_path, layout, given, expected):
    assert modules(find_plugin(build(tmp_path, layout) / given)) == expected


def test_an_entry_point_settles_a_name(tmp_path):
    build(tmp_path, "tools/__init__.py lib/plug/__init__.py")
    text = ENTRY_POINT.format("tools") + 'other = "lib.plug:register"'
    (tmp_path / "pyproject.toml").write_text(text)
    assert modules(find_plugin(tmp_path)) == "lib.plug tools"


@pytest.mark.parametrize(
    ("layout", "given", "message"),
    [
        ("a->b b->a", "a", "cannot read --source .*: Too many levels of symbolic links"),
        ("setup.py tests/test.py", ".", r"holds no Python code of a plugin.*\n.*\n.*tests \(tests"),
        ("setup.py use.py vllm/__init__.py vllm/version.py", ".", "is vLLM itself"),
        ("vllm/__init__.py vllm/v1/__init__.py", "vllm/v1", "is vLLM itself"),
    ],
)
def test_unusable_sources(tmp_path, layout, given, message):
    with pytest.raises(InputError, match=message):
        find_plugin(build(tmp_path, layout) / given)


@pytest.mark.parametrize(
    ("layout", "place"),
    [
        ("acme/plug/fix.py", "patches.yaml"),
        ("python/acme/plug/fix.py", "patches.yaml"),
        ("acme/plug/fix.py", "acme/plug/patches.yaml"),
    ],
)
def test_a_manifests_code_is_found_beside_it(tmp_path, layout, place):
    entry = {"target": "vllm:x", "action": "replace", "impl": "acme.plug.fix:x"}
    lost = {"target": "vllm:y", "action": "replace", "impl": "not_installed:y"}
    (build(tmp_path, layout) / place).write_text(manifest_text([entry, lost]))
    plugin = find_plugin(None, load_manifest(tmp_path / place))
    assert modules(plugin) == "acme.plug.fix"
    assert [str(item.path) for item in plugin.unread] == ["not_installed"]


def test_a_namespace_may_hold_other_distributions(tmp_path):
    [package] = find_plugin(build(tmp_path, "setup.py acme/plug/__init__.py")).packages
    assert (package.may_exist("acme.other"), package.may_exist("acme.plug.gone")) == (True, False)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", ENTRY_POINT.format("acme")),
        ("pyproject.toml", '[tool.poetry.plugins."vllm.general_plugins"]\nacme = "acme:register"'),
        ("setup.cfg", "[options.entry_points]\nvllm.general_plugins =\n  acme = acme:register"),
        ("setup.py", "setup(entry_points={'vllm.general_plugins': ['acme = acme:register']})"),
        ("acme-1.dist-info/entry_points.txt", "[vllm.general_plugins]\nacme = acme:register"),
    ],
)
def test_entry_points_are_read_without_a_build(tmp_path, name, text):
    (build(tmp_path, name) / name).write_text(text)
    expected = ("vllm.general_plugins", "acme", "acme:register", tmp_path / name)
    assert declared_entry_points(tmp_path) == [expected]
