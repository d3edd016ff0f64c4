import pytest
import torch

pytestmark = pytest.mark.engine


@pytest.mark.parametrize(("rows", "expected"), [(3, [3]), (7, [3, 3, 1])])
def test_a_large_gather_is_split(plugin, hpu, monkeypatch, rows, expected):
    from hpu_runtime.ops import gather

    table, index = torch.randn(5, 2, 4), torch.randint(5, (rows,))
    calls, select = [], torch.Tensor.index_select

    def noted(self, axis, part):
        calls.append(len(part))
        return select(self, axis, part)

    monkeypatch.setattr(gather, "MOST_BYTES", 3 * table[0].nbytes)
    monkeypatch.setattr(torch.Tensor, "index_select", noted)
    assert torch.equal(gather.rows_of(table.to(hpu), index.to(hpu)).cpu(), table[index])
    assert calls == expected
