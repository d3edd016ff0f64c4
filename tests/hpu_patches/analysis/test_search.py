import random

from hpu_patches.analysis import Package
from hpu_patches.sources import open_release


def test_many_searches_equal_plain_ones(tmp_path, monkeypatch):
    package = Package("core", open_release("0.35.0").root / "vllm" / "v1" / "core")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    generator = random.Random(0)
    for _ in range(300):
        text = generator.choice([module.text for module in package.modules if module.text])
        start = generator.randrange(len(text))
        needle = text[start : start + generator.randint(1, 30)]
        assert package.mentioning(needle) == [m for m in package.modules if needle in m.text]
