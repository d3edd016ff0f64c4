"""The two functions that vLLM calls, for our own manifest."""

from hpu_patches import Plugin
from hpu_patches.manifest import default_manifest_path
from hpu_patches.settings import PREFIX

plugin = Plugin(default_manifest_path(), env_prefix=PREFIX, only_reviewed=True)


def register() -> str | None:
    return plugin.register()


def load_general_plugins() -> None:
    plugin.load_general_plugins()
