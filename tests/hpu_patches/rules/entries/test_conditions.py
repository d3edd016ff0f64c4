"""`packages`, `if_present`, `if_absent` and `requires`: the loader and `verify` decide alike."""

import pytest

from hpu_patches.analysis import Package
from hpu_patches.errors import InputError, PatchError
from hpu_patches.manifest import load_manifest
from hpu_patches.rules.context import Context
from hpu_patches.rules.entry_checks import check_entries
from hpu_patches.sources import open_release
from tests.support.entries import RELEASE, kinds, run_json
from tests.support.toys import entry, install_entry_points, toys_in

MODULES = {
    "toy_base": """
        class Base:
            def inherited(self): pass
    """,
    "toy_m": """
        from typing import TYPE_CHECKING
        from .base import Base
        if TYPE_CHECKING:
            from toy.base import Base as Hinted
        try:
            A, (B, C) = 1, (2, 3)
        except ImportError:
            pass
        class Thing(Base):
            field: int
            def __init__(self): self.size = 1
    """,
    "toy_lazy": """
        def __getattr__(name):
            if name == "Served": return 1
            raise AttributeError(name)
    """,
    "toy_star": "from toy.m import *",
    "toy": "from toy import m\nfrom toy.m import Thing as Renamed",
}
PRESENT = [
    *("toy.m", "toy:m", "toy:lazy", "toy.m:C", "toy.m:Base", "toy.m:Thing.field", "toy.star:A"),
    *("toy.m:Thing.size", "toy:Renamed.inherited", "toy.lazy:Served", "toy.m:TYPE_CHECKING"),
]
ABSENT = ["toy.gone", "nowhere.m", "toy.m:Hinted", "toy.m:Thing.gone", "toy.lazy:Gone", "toy.m:A.b"]


@pytest.fixture
def toys(tmp_path):
    with toys_in(tmp_path) as toys:
        toys.write(**MODULES)
        install_entry_points(tmp_path, "acme_kit", {})
        yield toys


def setting(name="A", **keys):
    return entry(f"toy.m:{name}", "set", value=0, **keys)


def context_for(toys, *patches):
    context = Context(load_manifest(toys.manifest(*patches)), open_release(RELEASE))
    vars(context)["packages"] = [Package("toy", toys.root / "toy")]
    return context


@pytest.mark.parametrize(
    ("condition", "applies"),
    [
        *(({"if_present": name}, name in PRESENT) for name in PRESENT + ABSENT),
        *(({"if_absent": name}, name in ABSENT) for name in (PRESENT[0], ABSENT[0])),
        ({"packages": {"acme-kit": ">=1"}}, True),
        ({"packages": {"Acme_Kit": "*"}}, True),
        ({"packages": {"acme-kit": ">=1", "pyyaml": "<1"}}, False),
        ({"packages": {"acme-other": "*"}}, False),
    ],
    ids=str,
)
def test_a_condition_decides(toys, condition, applies):
    assert bool(context_for(toys, setting(**condition)).entries) == applies
    toys.start(setting(**condition))
    assert (0 if applies else 1) == toys.load("toy.m").A


def test_a_name_that_an_entry_creates_does_not_count(toys):
    toys.start(entry("toy.m:NEW", "add", value=5, if_absent="toy.m:NEW"))
    assert toys.load("toy.m").NEW == 5


@pytest.mark.parametrize("other", [{"if_absent": "toy.m:B"}, {"if_present": "toy.gone"}])
def test_entries_that_do_not_apply_together_do_not_conflict(toys, other):
    patches = setting(if_present="toy.m:B"), setting(**other)
    assert kinds(check_entries(context_for(toys, *patches))) == []
    states = [status.state for status in toys.start(*patches).status().values()]
    assert states == ["armed", "skipped"]


@pytest.mark.parametrize(
    ("required", "cause"),
    [
        (setting("B", vllm="<0.20"), "out of range"),
        (setting("B", if_absent="toy.m"), "toy.m exists"),
        (setting("B", when="TOY_SWITCH"), "TOY_SWITCH is unset"),
        (setting("B", id="patches-22"), "Did you mean `patches-22`"),
    ],
)
def test_a_requirement_that_does_not_apply_is_an_error(toys, required, cause):
    patches = setting(requires=["patches-2"]), required
    (finding,) = check_entries(context_for(toys, *patches))
    assert (finding.kind, finding.entry) == ("requirement-unmet", "patches-1")
    assert cause in finding.message
    with pytest.raises(InputError, match=cause):
        toys.plugin(*patches).force()


def test_a_required_entry_is_not_optional(toys):
    patches = setting(requires=["patches-2"]), setting("GONE", optional=True)
    assert kinds(check_entries(context_for(toys, *patches))) == ["error[target-missing]"]
    with pytest.raises(PatchError, match="`patches-1` requires it"):
        toys.plugin(*patches).force()


def test_list_reads_the_release_that_it_is_given(project):
    sampler = "vllm.v1.sample.sampler:Sampler"
    project.declare(entry("vllm.utils:random_uuid", "noop", if_present=sampler))
    for release, applies in (("0.20.0", True), (RELEASE, False)):
        (listed,) = run_json("list", "--manifest", project.manifest, "--vllm", release)["entries"]
        assert listed["applies"] == applies
