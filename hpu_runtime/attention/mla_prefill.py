"""MLA's prefill backend. The platform names it while vLLM is half imported, so import nothing."""


class NoPrefillBackend:
    """The layer always builds a prefill backend, but only its own `forward_impl` would use it."""

    def __init__(self, **dimensions: object) -> None:
        pass

    @staticmethod
    def get_name() -> str:
        return "CUSTOM"


def get_mla_prefill_backend_cls(cls: type, mla_selector_config: object) -> type:
    return NoPrefillBackend


def get_mla_prefill_backend(vllm_config: object) -> type:
    """Replaces vLLM's selector, in the releases where it does not ask the platform."""
    return NoPrefillBackend
