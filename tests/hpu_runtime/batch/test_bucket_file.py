import pytest

from hpu_runtime.batch import bucket_file
from hpu_runtime.batch.buckets import Buckets, Limits, Shape


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setenv(bucket_file.VARIABLE, str(path := tmp_path / "buckets.txt"))
    return lambda text: path.write_bytes(text.encode())


def test_only_the_listed_shapes_and_the_largest_are_run(write):
    write(
        "\ufeff# Prompts\r\n(1, [64, 256], 0),\r\n\r\n (2, 1, range(4, 9, 4)) # Few\r\n(8, 1, 32)"
    )
    buckets = Buckets(Limits(128, 1024, 8, 256, 0, 64))
    prefills = [Shape(False, 1, 64, 0), Shape(False, 1, 256, 0), Shape(False, 1, 256, 8)]
    decodes = [Shape(True, 2, 1, 4), Shape(True, 2, 1, 8), Shape(True, 8, 1, 32)]
    assert buckets.shapes() == prefills + decodes
    assert [buckets.decode(1, 5), buckets.decode(3, 3)] == decodes[1:]
    assert [buckets.prefill(1, 65, 0), buckets.prefill(1, 2, 1)] == prefills[1:]


@pytest.mark.parametrize(
    "line",
    [
        "(1, 2)",
        "(0, 8, 0)",
        "(1, 1, 0)",
        "(1, 8.5, 0)",
        "1 8 0",
        "(1, open('x'), 0)",
        "(1, range(0), 1)",
        "(range(1, 10000000000000), range(0), 1)",
    ],
)
def test_bad_line_is_named(write, line):
    write(f"(1, 8, 0)\n{line}\n")
    with pytest.raises(ValueError, match=r"buckets\.txt:2: .* must be \(batch, query, blocks\)"):
        bucket_file.listed()


@pytest.mark.parametrize(
    "line",
    [
        "(range(1, 257), range(1, 8193), range(0, 1025))",
        f"(1, 8, range({10**30}))",
        f"(1, 8, range({bucket_file.MOST_BUCKETS}))",
    ],
)
def test_the_line_that_passes_the_limit_is_named(write, line):
    write(f"(1, 16, 0)\n{line}\n")
    with pytest.raises(ValueError, match=r"buckets\.txt:2: .* more than 10,000 buckets"):
        bucket_file.listed()


def test_listed_shapes_are_cut_down_to_what_a_step_can_hold(write):
    write("(64, 131072, [0, 4096])\n(512, 1, 100000)")
    assert Buckets(Limits(128, 1024, 8, 256, 0, 64)).shapes() == [
        Shape(False, 1, 256, 0),
        Shape(False, 1, 256, 8),
        Shape(True, 8, 1, 64),
    ]
