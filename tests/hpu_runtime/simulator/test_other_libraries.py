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


def test_those_kernels_take_bfloat16(hpu):
    ops = pytest.importorskip("torchvision.ops")
    boxes = torch.tensor([[0.0, 0, 4, 4], [0, 1, 4, 4], [5, 5, 8, 8]])
    scores, image = torch.tensor([0.5, 0.75, 0.25]), torch.rand(1, 2, 9, 9).bfloat16()
    assert ops.nms(*(x.to(hpu).bfloat16() for x in (boxes, scores)), 0.4).tolist() == [1, 2]

    pixels, exact = image.to(hpu).requires_grad_(), image.float().requires_grad_()
    pooled, expected = ops.roi_align(pixels, [boxes.to(hpu)], 2), ops.roi_align(exact, [boxes], 2)
    pooled.sum().backward()
    expected.sum().backward()
    torch.testing.assert_close(pooled.cpu(), expected.bfloat16())
    torch.testing.assert_close(pixels.grad.cpu(), exact.grad.bfloat16())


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
