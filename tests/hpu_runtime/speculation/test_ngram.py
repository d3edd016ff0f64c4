import pytest

from hpu_runtime.speculation.ngram import continuation


@pytest.mark.parametrize(
    ("tokens", "shortest", "expected"),
    [
        ([1, 2, 3, 4, 5, 1, 2], 1, [3, 4]),
        ([2, 9, 1, 2, 7, 8, 1, 2], 1, [7, 8]),  # The longer match wins over the earlier.
        ([2, 9, 1, 2], 2, []),
        ([4, 4], 1, [4]),
        ([4], 1, []),
    ],
)
def test_continuation(tokens, shortest, expected):
    assert continuation(tokens, shortest, 3, 2) == expected
