"""Which package indexes the user has configured, under pip's names for the settings.

pip cannot be asked for them: it is absent from uv's environments, and knows nothing of uv's files.
"""

import configparser
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from platformdirs import site_config_dir, user_config_path

from hpu_patches.errors import InputError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Layer = Mapping[str, Any]
_UV_VARIABLES = {
    "UV_DEFAULT_INDEX": "index-url",
    "UV_INDEX_URL": "index-url",
    "UV_INDEX": "extra-index-url",
    "UV_EXTRA_INDEX_URL": "extra-index-url",
    "UV_FIND_LINKS": "find-links",
    "UV_INSECURE_HOST": "trusted-host",
    "UV_OFFLINE": "no-index",
    "UV_HTTP_TIMEOUT": "timeout",
    "UV_HTTP_RETRIES": "retries",
}
_UV_KEYS = {"allow-insecure-host": "trusted-host", "offline": "no-index"}


def index_settings() -> dict[str, list[str]]:
    """Each setting's values, the strongest first: variables beat files, and uv beats pip."""
    system = [*map(Path, site_config_dir(multipath=True).split(os.pathsep)), Path("/etc")]
    settings: dict[str, list[str]] = {}
    for layer in (*_variables(), *_uv_files(system), *_pip_files(system)):
        for key, value in layer.items():
            values = [
                str(item).strip() for item in (value if type(value) is list else [value]) if item
            ]
            settings.setdefault(key.lower().replace("_", "-"), []).extend(values)
    return settings


def _variables() -> Iterator[Layer]:
    for name, key in _UV_VARIABLES.items():
        words = os.environ.get(name, "").replace("," if key == "find-links" else " ", " ").split()
        # uv lets an index be written as NAME=URL.
        yield {key: [w.partition("=")[2] if "=" in w.partition("/")[0] else w for w in words]}
    yield {"client-cert": os.environ.get("SSL_CLIENT_CERT")}  # uv's name for it.
    yield {name[4:]: value for name, value in os.environ.items() if name.startswith("PIP_")}


def _uv_files(system: list[Path]) -> Iterator[Layer]:
    shared = (folder / "uv/uv.toml" for folder in (user_config_path(), *system))
    chosen = os.environ.get("UV_CONFIG_FILE")
    paths = [Path(chosen)] if chosen else [Path("uv.toml"), Path("pyproject.toml"), *shared]
    for path in () if os.environ.get("UV_NO_CONFIG") else filter(os.path.isfile, paths):
        try:
            table = tomllib.loads(path.read_text("utf-8-sig"))
            table = table.get("tool", {}).get("uv", {}) if path.name == "pyproject.toml" else table
            table = {**table, **table.get("pip", {})}
            for index in (index for index in table.get("index", []) if not index.get("explicit")):
                yield {"index-url" if index.get("default") else "extra-index-url": index["url"]}
        except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
            raise InputError(f"cannot read uv's settings in {path}: {error}") from error
        yield from ({_UV_KEYS.get(key, key): value} for key, value in table.items())


def _pip_files(system: list[Path]) -> Iterator[Layer]:
    chosen = os.environ.get("PIP_CONFIG_FILE", "")
    folders = [Path(sys.prefix), user_config_path() / "pip", Path.home() / ".pip"]
    folders += [*(folder / "pip" for folder in system), Path("/etc")]
    for path in () if chosen == os.devnull else (Path(chosen), *(f / "pip.conf" for f in folders)):
        parser = configparser.RawConfigParser()
        try:
            parser.read(path, encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(f"cannot read pip's settings in {path}: it is not UTF-8") from None
        except configparser.Error as error:
            # The parser's own message quotes the line, which may hold a password.
            line = getattr(error, "lineno", None) or vars(error)["errors"][0][0]
            raise InputError(
                f"cannot read pip's settings in {path}:{line}: each line must be a [section], or "
                "a `name = value` below one, and none may come twice"
            ) from None
        yield from (parser[name] for name in ("download", "install", "global") if name in parser)
