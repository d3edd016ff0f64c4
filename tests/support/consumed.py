"""Modules that use their constant LIMIT on import, for the tests of the loader and of `verify`."""

# The loader can make every one of these uses again.
CONSUMED = """
    import dataclasses, functools, pydantic, pydantic.dataclasses
    from typing import Literal
    LIMIT = 1
    COPY = LIMIT
    DOUBLE = 2 * COPY
    TABLE = {"limit": LIMIT}
    def positional(a, b=LIMIT, c=0): return b
    def keyword(*, b=DOUBLE + LIMIT): return b
    class Plain:
        size = LIMIT
        @staticmethod
        def method(b=size): return b
    @dataclasses.dataclass
    class Data:
        size: int = LIMIT
    @pydantic.dataclasses.dataclass
    class Checked:
        size: int = pydantic.Field(default=DOUBLE, gt=0)
    def values():
        return (COPY, DOUBLE, TABLE["limit"], positional(0), keyword(), Plain.size, Plain.method(),
                Data().size, Checked().size)
"""
_USES = [
    ("import re\nPATTERN = re.compile('a' * LIMIT)", "toy.m:PATTERN"),
    ("import functools\n@functools.lru_cache(LIMIT)\ndef f(): pass", "toy.m:f"),
    ("if LIMIT > 1:\n  def f(): pass", "line 2 of toy.m"),
    ("TABLE = {}\nTABLE['a'] = LIMIT", "toy.m:TABLE"),
    ("TABLE = [LIMIT]\nTABLE.append(2)", "toy.m:TABLE"),
    ("import enum\nclass E(enum.Enum):\n  A = LIMIT", "toy.m:E.A"),
    ("import msgspec\nclass S(msgspec.Struct):\n  a: int = LIMIT", "toy.m:S.a"),
    ("import pydantic as p\nclass M(p.BaseModel):\n  a: int = p.Field(le=LIMIT)", "toy.m:M.a"),
    ("def f(): return LIMIT\ng = lambda: LIMIT\nassert LIMIT", None),
    ("if __name__ == '__main__':\n  print(LIMIT)", None),
    ("class C:\n  LIMIT = 2\n  other = str.format('{}', LIMIT)", None),
]
# Each module, and what the warning names if there is one.
USES = [(f"LIMIT = 1\n{use}", holder) for use, holder in _USES]
