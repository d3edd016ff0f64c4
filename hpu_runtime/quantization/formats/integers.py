"""The layouts of integer weights. Activations are never quantized to integers."""

from abc import abstractmethod
from collections.abc import Sequence

import torch

from hpu_runtime.quantization.formats.format import Format, Stored, Tensors, by_channel, unsupported
from hpu_runtime.quantization.integers import IntegerWeight, pack, unpack
from hpu_runtime.quantization.weight import Weight

# Where AWQ puts the eight outputs of a word, counted from its lowest nibble.
_AWQ_ORDER = (0, 4, 1, 5, 2, 6, 3, 7)


class _Integers(Format):
    """`stored` has the codes, then the scales, then any zero points and any groups of inputs."""

    def __init__(self, maker: str, bits: int, group: int | None) -> None:
        self._bits, self._group = bits, None if group in (None, -1) else group
        scaling = "channel" if self._group is None else f"groups of {group}"
        self.title = f"{maker} with {bits} bits by {scaling}"
        if bits not in (4, 8):
            raise unsupported(self.title)

    @abstractmethod
    def _codes(self, stored: torch.Tensor) -> torch.Tensor:
        """One matrix's unsigned int32 codes, as `[inputs, outputs]`."""

    def _zeros(self, tensors: Tensors) -> torch.Tensor | None:
        """Like the scales, or None where the middle code stands for zero."""
        return None

    def _groups(self, tensors: Tensors) -> torch.Tensor | None:
        return None

    def weight(self, tensors: Tensors, widths: Sequence[int]) -> Weight:
        stored, scales = (tensors[each.name] for each in self.stored[:2])
        scales = scales if self.stored[1].transposed else scales.mT
        # One expert at a time, since unpacked codes take eight times the memory.
        matrices = stored.view(-1, *stored.shape[-2:])
        codes = torch.stack([pack(self._codes(each), self._bits) for each in matrices])
        zeros = self._zeros(tensors)
        return IntegerWeight(
            codes.view(*stored.shape[:-2], *codes.shape[1:]),
            scales,
            torch.full_like(scales, 1 << self._bits - 1) if zeros is None else zeros,
            self._groups(tensors),
        )


class Awq(_Integers):
    def __init__(self, bits: int, group: int) -> None:
        super().__init__("AWQ", bits, group)
        self.stored = [
            Stored("qweight", torch.int32, 8, 1, transposed=True),
            Stored("scales", None, 1, self._group, transposed=True),
            Stored("qzeros", torch.int32, 8, self._group, transposed=True),
        ]

    def _codes(self, stored: torch.Tensor) -> torch.Tensor:
        return unpack(stored, self._bits, _AWQ_ORDER)

    def _zeros(self, tensors: Tensors) -> torch.Tensor:
        return self._codes(tensors["qzeros"])


class Gptq(_Integers):
    """Symmetric, as vLLM demands. If it is `reordered`, any input may be in any group."""

    def __init__(self, bits: int, group: int, reordered: bool) -> None:
        super().__init__("GPTQ", bits, group)
        self.stored = [
            Stored("qweight", torch.int32, 1, 32 // bits, transposed=True),
            Stored("scales", None, 1, self._group, transposed=True, whole=reordered),
            *([Stored("g_idx", torch.int32, None, 1)] if reordered else ()),
        ]
        self.unused = ["qzeros"] if reordered else ["qzeros", "g_idx"]

    def _codes(self, stored: torch.Tensor) -> torch.Tensor:
        return unpack(stored.mT, self._bits).mT

    def _groups(self, tensors: Tensors) -> torch.Tensor | None:
        return tensors.get("g_idx")


class GptqWithZeros(Gptq):
    """AutoRound's asymmetric form. Each stored zero point is smaller by `lack`."""

    def __init__(self, bits: int, group: int, lack: int) -> None:
        super().__init__(bits, group, reordered=False)
        self._lack = lack
        zeros = Stored("qzeros", torch.int32, 32 // bits, self._group, transposed=True)
        self.stored, self.unused = [*self.stored, zeros], ["g_idx"]

    def _zeros(self, tensors: Tensors) -> torch.Tensor:
        return unpack(tensors["qzeros"], self._bits) + self._lack


class PackQuantized(_Integers):
    """compressed-tensors packs codes along the inputs, and zero points along the outputs."""

    def __init__(self, bits: int, group: int | None, symmetric: bool, reordered: bool) -> None:
        super().__init__("compressed-tensors", bits, group)
        zeros = Stored("weight_zero_point", torch.int32, 32 // bits, self._group, whole=reordered)
        self.stored = [
            Stored("weight_packed", torch.int32, 1, 32 // bits),
            Stored("weight_scale", None, 1, self._group, whole=reordered),
            *(() if symmetric else [zeros]),
            *([Stored("weight_g_idx", torch.int32, None, 1)] if reordered else ()),
        ]
        self.unused = ["weight_shape", "input_scale", "input_zero_point"]

    def _codes(self, stored: torch.Tensor) -> torch.Tensor:
        return unpack(stored, self._bits).mT

    def _zeros(self, tensors: Tensors) -> torch.Tensor | None:
        zeros = tensors.get("weight_zero_point")
        return None if zeros is None else unpack(zeros.mT, self._bits)

    def _groups(self, tensors: Tensors) -> torch.Tensor | None:
        return tensors.get("weight_g_idx")


class IntQuantized(_Integers):
    """compressed-tensors' signed codes, one in each byte."""

    def __init__(self, bits: int, group: int | None, by_tensor: bool) -> None:
        super().__init__("compressed-tensors", bits, group)
        self._by_tensor = by_tensor
        self.stored = [
            Stored("weight", torch.int8, 1, 1),
            Stored("weight_scale", None, None if by_tensor else 1, self._group),
        ]
        self.unused = ["input_scale", "input_zero_point"]

    def _codes(self, stored: torch.Tensor) -> torch.Tensor:
        return stored.mT.int() + (1 << self._bits - 1)

    def weight(self, tensors: Tensors, widths: Sequence[int]) -> Weight:
        if self._by_tensor:
            scales = by_channel(tensors["weight_scale"], widths, tensors["weight"])
            tensors = {**tensors, "weight_scale": scales}
        return super().weight(tensors, widths)
