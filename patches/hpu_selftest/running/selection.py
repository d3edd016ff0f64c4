"""Picks the checks that a run is asked for."""

import difflib
from collections.abc import Iterable
from typing import NamedTuple

from hpu_selftest.results import AREAS, BadOrder, Order
from hpu_selftest.scenes import Scene


class Chosen(NamedTuple):
    scene: Scene
    checks: list[str]


def select(scenes: Iterable[Scene], order: Order) -> list[Chosen]:
    scenes = sorted(scenes, key=lambda scene: AREAS.index(scene.area))
    known = [scene.name_of(check) for scene in scenes for check in scene.checks]
    for name in order.names:
        if not any(_is_under(each, name) for each in known):
            nearest = difflib.get_close_matches(name, known, n=1)
            hint = f" Did you mean `{nearest[0]}`?" if nearest else ""
            raise BadOrder(f"There is no check `{name}`.{hint}")
    chosen = [
        Chosen(scene, [check for check in scene.checks if _is_wanted(scene, check, order)])
        for scene in scenes
    ]
    return [each for each in chosen if each.checks]


def _is_wanted(scene: Scene, check: str, order: Order) -> bool:
    if order.quick and check != scene.quick:
        return False
    if not order.areas and not order.names:
        return True
    name = scene.name_of(check)
    return scene.area in order.areas or any(_is_under(name, each) for each in order.names)


def _is_under(name: str, wanted: str) -> bool:
    return f"{name}/".startswith(f"{wanted.rstrip('/')}/")
