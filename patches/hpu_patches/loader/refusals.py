"""Why an entry cannot be applied. The schedule adds the entry's file, line and id."""


class Refusal(Exception):
    pass


class Missing(Refusal):
    """The target does not exist, which `optional: true` excuses."""


class Needless(Exception):
    """Upstream has what the entry would make, so the entry is skipped."""


class NotYet(Exception):
    """The entry has to wait for a module that is still being imported."""

    def __init__(self, module: str) -> None:
        super().__init__(module)
        self.module = module
