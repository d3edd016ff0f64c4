"""Puts the manifest, its lock file and the schemas into the wheel's package.

An editable install gets no copy, and reads them from the checkout.
"""

from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ManifestHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version != "editable":
            for name in ("patches.yaml", "patches.lock", "schema"):
                build_data["force_include"][name] = f"hpu_patches/{name}"
