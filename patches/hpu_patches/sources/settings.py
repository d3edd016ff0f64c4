"""Which package index the user has configured, for uv or for pip."""

import configparser
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from platformdirs import site_config_dir, user_config_path

from hpu_patches.errors import InputError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


@dataclass(frozen=True)
class IndexSettings:
    """`index_url` is None when nothing is configured, which leaves the library's default."""

    index_url: str | None
    extra_index_urls: list[str]
    find_links: list[str]
    trusted_hosts: list[str]
    cert: str | None
    no_index: bool
    timeout: float


def index_settings() -> IndexSettings:
    """Merge both tools' settings: variables beat files, and on a tie uv beats pip."""
    layers = [_uv_variables(), _pip_variables(), *_uv_files(), *_pip_files()]

    def first(key: str) -> str | None:
        return next((layer[key].strip() for layer in layers if layer.get(key)), None)

    def every(key: str) -> list[str]:
        words = (word for layer in layers for word in layer.get(key, "").split())
        return list(dict.fromkeys(words))

    timeout = first("timeout") or first("default-timeout") or "30"
    return IndexSettings(
        index_url=first("index-url"),
        extra_index_urls=every("extra-index-url"),
        find_links=every("find-links"),
        trusted_hosts=every("trusted-host"),
        cert=first("cert"),
        no_index=(first("no-index") or "").lower() in ("1", "true", "yes", "on"),
        timeout=float(timeout) if timeout.replace(".", "", 1).isdecimal() else 30,
    )


def _uv_variables() -> dict[str, str]:
    def urls(*variables: str) -> str:
        words = (word for name in variables for word in os.environ.get(name, "").split())
        # uv lets an index be written as NAME=URL.
        return " ".join(w.partition("=")[2] if "=" in w.partition("/")[0] else w for w in words)

    return {
        "index-url": urls("UV_DEFAULT_INDEX") or urls("UV_INDEX_URL"),
        "extra-index-url": urls("UV_INDEX", "UV_EXTRA_INDEX_URL"),
        "find-links": os.environ.get("UV_FIND_LINKS", "").replace(",", " "),
        "trusted-host": os.environ.get("UV_INSECURE_HOST", ""),
        "no-index": os.environ.get("UV_OFFLINE", ""),
        "timeout": os.environ.get("UV_HTTP_TIMEOUT", ""),
    }


def _pip_variables() -> dict[str, str]:
    return {
        name.removeprefix("PIP_").lower().replace("_", "-"): value
        for name, value in os.environ.items()
        if name.startswith("PIP_")
    }


def _system_folders() -> list[Path]:
    return [*map(Path, site_config_dir(multipath=True).split(os.pathsep)), Path("/etc")]


def _uv_files() -> Iterator[dict[str, str]]:
    if os.environ.get("UV_NO_CONFIG"):
        return
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        paths = [Path(chosen)]
    else:
        shared = [user_config_path(), *_system_folders()]
        paths = [Path("uv.toml"), Path("pyproject.toml"), *(f / "uv" / "uv.toml" for f in shared)]
    for path in filter(os.path.isfile, paths):
        try:
            table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            if path.name == "pyproject.toml":
                table = table.get("tool", {}).get("uv", {})
            yield _uv_table({**table, **table.get("pip", {})})
        except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
            raise InputError(f"cannot read uv's settings in {path}: {error}") from error


def _uv_table(table: dict[str, Any]) -> dict[str, str]:
    indexes = [index for index in table.get("index", []) if not index.get("explicit")]
    defaults = [index["url"] for index in indexes if index.get("default")]
    extras = [index["url"] for index in indexes if not index.get("default")]
    return {
        "index-url": str(defaults[0] if defaults else table.get("index-url", "")),
        "extra-index-url": " ".join([*extras, *table.get("extra-index-url", [])]),
        "find-links": " ".join(table.get("find-links", [])),
        "trusted-host": " ".join(table.get("allow-insecure-host", [])),
        "no-index": "1" if table.get("no-index") or table.get("offline") else "",
    }


def _pip_files() -> Iterator[dict[str, str]]:
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return
    paths = [
        *([Path(chosen)] if chosen else []),
        Path(sys.prefix, "pip.conf"),
        user_config_path() / "pip" / "pip.conf",
        Path.home() / ".pip" / "pip.conf",
        *(folder / "pip" / "pip.conf" for folder in _system_folders()),
        Path("/etc/pip.conf"),
    ]
    for path in paths:
        parser = configparser.RawConfigParser()
        try:
            parser.read(path, encoding="utf-8-sig")
        except (configparser.Error, ValueError) as error:
            raise InputError(f"cannot read pip's settings in {path}: {error}") from error
        for section in filter(parser.has_section, ("download", "install", "global")):
            yield {key.replace("_", "-"): value for key, value in parser.items(section)}
