import os
import secrets
from collections.abc import Callable
from typing import Any

MAX_CHOICES = 4


def limit_choices(verify_args: Callable[[Any], None], params: Any) -> None:
    verify_args(params)
    if params.n > MAX_CHOICES:
        raise ValueError(f"This service gives at most {MAX_CHOICES} choices for a request.")


def id_with_site() -> str:
    return f"{os.environ.get('SITE', 'local')}-{secrets.token_hex(8)}"
