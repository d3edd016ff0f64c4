"""The defaults of `hpu_backend`'s options, as attributes or as keys of `configuration_flags`."""

from typing import Any

from hpu_runtime.simulator import backend

configuration_flags: dict[str, Any] = globals()
configuration_flags.update(backend.default_options())
backend.defaults = configuration_flags
