"""Token ids and their positions."""

from hpu_runtime.batch.passes import Pass
from hpu_runtime.inputs.provider import Arguments, Provider
from hpu_runtime.transfer import upload


class Tokens(Provider):
    def prepare(self, batch: Pass, arguments: Arguments) -> None:
        arguments["input_ids"] = upload(batch.tokens())
        arguments["positions"] = upload(batch.positions)
