"""Which execution mode the bridge is in."""


def is_lazy() -> bool:
    return False
