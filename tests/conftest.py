import os
from contextlib import ExitStack
from importlib import metadata
from unittest import mock

import platformdirs
import pytest
from packaging.specifiers import SpecifierSet

# Set before anything imports vLLM or torch, and inherited by every process that a test starts.
os.environ.setdefault("HPU_PATCHES_DEVICE", "sim")
os.environ.setdefault("HPU_PATCHES_SIM_STRICT", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.update(
    VLLM_NO_USAGE_STATS="1",
    VLLM_HOST_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # On any system, this keeps Ray on the loopback.
    HF_HUB_DISABLE_TELEMETRY="1",
)


def pytest_runtest_setup(item):
    for mark in item.iter_markers("release"):
        (wanted,) = mark.args
        if metadata.version("vllm") not in SpecifierSet(wanted):
            pytest.skip(f"needs vLLM{wanted}")


@pytest.fixture(scope="session")
def ray_home(tmp_path_factory):
    """The variables with which to start Ray. It writes its token only once in a process."""
    home = tmp_path_factory.mktemp("home")
    # Without this file Ray asks the clouds' metadata servers where it is, even with statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return {"HOME": str(home), "XDG_CACHE_HOME": platformdirs.user_cache_dir()}


@pytest.fixture
def ray_cluster(hpu, ray_home):
    """Starts a cluster on the loopback, with a node for each list of cards, and joins its first.

    A list is the node's HABANA_VISIBLE_MODULES, or a number of cards if it has no such variable.
    """
    from tests.support.servers import PYTHONPATH

    with mock.patch.dict(os.environ, ray_home, PYTHONPATH=PYTHONPATH), ExitStack() as running:
        import ray
        from ray.cluster_utils import Cluster

        def start(*nodes):
            cluster = Cluster(shutdown_at_exit=True)
            running.callback(cluster.shutdown)
            for cards in nodes:
                listed = {"HABANA_VISIBLE_MODULES": cards} if isinstance(cards, str) else {}
                os.environ.pop("HABANA_VISIBLE_MODULES", None)
                os.environ.update(listed)
                cluster.add_node(
                    num_cpus=2,
                    resources={"HPU": len(cards.split(",")) if listed else cards},
                    include_dashboard=False,
                    object_store_memory=10**8,
                    node_ip_address="127.0.0.1",
                )
            if isinstance(nodes[0], str):
                os.environ["HABANA_VISIBLE_MODULES"] = nodes[0]
            # With it, a server that a test starts joins this cluster, and starts none of its own.
            os.environ["RAY_ADDRESS"] = cluster.address
            running.callback(ray.shutdown)
            ray.init(cluster.address, _node_ip_address="127.0.0.1")

        yield start


@pytest.fixture(scope="session")
def hpu():
    """The device: a card under HPU_PATCHES_DEVICE=gaudi, and otherwise the simulator."""
    import torch

    from hpu_runtime.startup import activate

    assert activate(), "set HPU_PATCHES_DEVICE to sim or gaudi"
    return torch.device("hpu")


@pytest.fixture(scope="session")
def simulator(hpu):
    if os.environ["HPU_PATCHES_DEVICE"] != "sim":
        pytest.skip("needs the simulator's counters or settings")
    from hpu_runtime import simulator

    return simulator


@pytest.fixture(scope="session")
def plugin(hpu):
    """vLLM's platform, after vLLM has loaded both of our entry points in this process."""
    from vllm.platforms import current_platform
    from vllm.plugins import load_general_plugins

    load_general_plugins()
    return current_platform
