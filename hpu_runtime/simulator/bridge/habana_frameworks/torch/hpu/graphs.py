"""HPU graphs, which exist only in lazy mode and so are refused.

`torch.hpu` leaves these names out, which is how programs tell that they must do without.
"""

from typing import NoReturn

_REFUSAL = (
    "HPU graphs need lazy mode, which is not simulated. "
    'Run eagerly, or use torch.compile(backend="hpu_backend").'
)


class HPUGraph:
    def __init__(self, *args: object, **kwargs: object) -> None:
        raise NotImplementedError(_REFUSAL)


def wrap_in_hpu_graph(*args: object, **kwargs: object) -> NoReturn:
    raise NotImplementedError(_REFUSAL)


graph = make_graphed_callables = ModuleCacher = wrap_in_hpu_graph_func = wrap_in_hpu_graph


def is_current_stream_capturing() -> bool:
    return False
