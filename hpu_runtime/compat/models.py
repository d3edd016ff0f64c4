"""The architectures that only some releases get wrong."""

#: Ranged entries add to it: a `cause` for each name, and any option that serves it `instead`.
REFUSED: dict[str, dict[str, str]] = {}
