"""Which indexes are asked, and what is made of their answers."""

import pytest

from hpu_patches import InputError
from hpu_patches.sources import open_release
from hpu_patches.sources.index_settings import index_settings
from tests.support.entries import run
from tests.support.indexes import FILES, SDIST, sdist, wheel


@pytest.mark.parametrize("fault", [401, 403, 500, 503, "hang up", "no listing", "down"])
def test_latest_needs_every_index_to_answer(index, extra, monkeypatch, fault):
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", extra.url)
    extra.faults = {"": [fault] * 20}
    if fault == "down":
        extra.stop()
    with pytest.raises(InputError, match=f"an index failed: {extra.url}: "):
        open_release("latest")
    assert str(open_release("1.2.0")) == "1.2.0"


@pytest.mark.parametrize(("status", "page"), [(404, b""), (403, b"<Code>AccessDenied</Code>")])
def test_an_index_without_vllm_has_not_failed(index, extra, monkeypatch, tmp_path, status, page):
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{extra.url} {(tmp_path / 'absent').as_uri()}")
    extra.faults, extra.error_page = {"": [status] * 2}, page
    assert str(open_release("latest")) == "1.2.0"


@pytest.mark.parametrize("mark", ["data-yanked", 'data-yanked=""', 'data-yanked="It is broken."'])
def test_a_yanked_file_is_the_last_choice(index, mark):
    index.publish("vllm-1.3.0.tar.gz", sdist(), mark)
    index.publish(SDIST, sdist({**FILES, "vllm/core.py": b"YANKED = 1\n"}), mark)
    index.publish("vllm-1.2.0-py3-none-any.whl", wheel(FILES))
    latest = open_release("latest")
    assert (str(latest), (latest.root / "vllm/core.py").read_text()) == ("1.2.0", "SIZE = 1\n")
    assert str(open_release("1.3.0")) == "1.3.0"


def test_a_password_is_sent(index, monkeypatch):
    index.login = "me:s3/cret"
    monkeypatch.setenv("PIP_INDEX_URL", index.url.replace("//", "//me:s3%2Fcret@"))
    assert str(open_release("latest")) == "1.2.0"


@pytest.mark.parametrize(
    "settings",
    [
        "[global]\nextra-index-url = http://me:s3cret@HOST",
        "[global]\nextra-index-url = http://s3cret@HOST",
        "[global]\nextra-index-url = http://me:s3cret/x@HOST",
        "[global]\nextra-index-url = http://me:s3cret#s3cret@HOST",
        "[global]\nextra-index-url = http://me:s3cret s3cret@HOST",
        "[global]\nextra-index-url = http://me:[s3cret]@HOST",
        "[global]\nextra-index-url = htp://me:s3cret@HOST",
        "[global]\nextra-index-url = http://HOST?token=s3cret",
        "[global]\nfind-links = http://me:s3cret@HOST/",
        "extra-index-url = http://me:s3cret@HOST",
        "[global]\ns3cret@localhost",
        "[global]\ns3cret@HOST\ns3cret@HOST",
    ],
)
def test_a_password_is_never_printed(index, extra, monkeypatch, tmp_path, caplog, settings):
    extra.login = "me:another"
    (tmp_path / "pip.conf").write_text(settings.replace("HOST", extra.url.removeprefix("http://")))
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    result = run("list", "--vllm", "latest")
    assert (result.status, result.err[:7]) == (2, "error: ")
    assert "s3cret" not in result.out + result.err


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("PIP_EXTRA_INDEX_URL", "{}"),
        ("PIP_FIND_LINKS", "{}/"),
        ("UV_DEFAULT_INDEX", "{}"),
        ("UV_INDEX_URL", "{}"),
        ("UV_INDEX", "ours={}"),
        ("UV_EXTRA_INDEX_URL", "{}"),
        ("UV_FIND_LINKS", "absent,{}/"),
    ],
)
def test_variables_name_an_index(extra, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value.format(extra.url))
    assert str(open_release("latest")) == "1.5.0"


@pytest.mark.parametrize("variable", ["PIP_NO_INDEX", "UV_OFFLINE"])
def test_indexes_can_be_switched_off(index, monkeypatch, variable):
    monkeypatch.setenv(variable, "true")
    with pytest.raises(InputError, match="set to use no index"):
        open_release("latest")


@pytest.mark.parametrize(
    ("name", "text", "key"),
    [
        ("pip/pip.conf", "[global]\nindex-url = URL", "index-url"),
        ("pip/pip.conf", "\ufeff[install]\r\nextra_index_url =\r\n  URL\r\n", "extra-index-url"),
        ("uv/uv.toml", 'index-url = "URL"', "index-url"),
        ("uv.toml", '[[index]]\nurl = "URL"\ndefault = true', "index-url"),
        ("uv.toml", '[pip]\nfind-links = ["URL"]', "find-links"),
        ("uv.toml", 'allow-insecure-host = ["URL"]', "trusted-host"),
        ("pyproject.toml", '[[tool.uv.index]]\nurl = "URL"', "extra-index-url"),
    ],
)
def test_files_are_read(index, monkeypatch, tmp_path, name, text, key):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(text.encode())
    for variable in ("PIP_CONFIG_FILE", "PIP_INDEX_URL", "UV_NO_CONFIG"):
        monkeypatch.delenv(variable)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    assert index_settings()[key][0] == "URL"
