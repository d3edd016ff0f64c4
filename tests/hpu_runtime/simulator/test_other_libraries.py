"""Ops that other libraries define work on the device, if they have a kernel for the CPU."""

import pytest
import torch

pytestmark = pytest.mark.usefixtures("simulator")


def fallbacks():
    from habana_frameworks.torch.hpu.metrics import metric_localcontext

    return metric_localcontext("cpu_fallback")


def test_torchvision_has_kernels_on_a_card(hpu):
    ops = pytest.importorskip("torchvision.ops")
    corners = torch.rand(20, 2, generator=torch.Generator().manual_seed(0)) * 6
    boxes, scores, image = (
        torch.cat([corners, corners + 4], 1),
        torch.rand(20),
        torch.rand(1, 2, 9, 9),
    )
    outcomes = []
    with fallbacks() as metric:
        for device in (hpu, "cpu"):
            pixels, there = image.to(device).detach().requires_grad_(), boxes.to(device)
            kept = ops.nms(there, scores.to(device), 0.4)
            ops.roi_align(pixels, [there[kept]], 2).square().sum().backward()
            assert kept.device == pixels.device
            outcomes.append((kept.cpu(), pixels.grad.cpu()))
    torch.testing.assert_close(*outcomes)
    assert dict(metric.stats())["FallbackOps"] == {}


def test_any_other_op_falls_back_and_is_counted(hpu):
    @torch.library.custom_op("simulator_test::halve_", mutates_args=["x"], device_types="cpu")
    def halve_(x: torch.Tensor) -> None:
        x.numpy()[:] /= 2

    @torch.library.custom_op("simulator_test::elsewhere", mutates_args=[], device_types="cuda")
    def elsewhere(x: torch.Tensor) -> torch.Tensor:
        return x + 1

    x = torch.ones(2, device=hpu)
    with fallbacks() as metric:
        halve_(x)
    halve_(x)
    assert x.tolist() == [0.25, 0.25]
    assert metric.stats() == [("TotalNumber", 1), ("FallbackOps", {"simulator_test::halve_": 1})]
    with pytest.raises(NotImplementedError, match="simulator_test::elsewhere"):
        elsewhere(x)
