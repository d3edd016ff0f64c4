"""FusedRMSNorm for the backend's norms, which are subclasses that vLLM's registry tells apart."""

from vllm.model_executor.models.transformers.fusers.rms_norm import (
    TPAwareGemmaRMSNorm,
    TPAwareRMSNorm,
)

from hpu_runtime.ops.norm import HPUGemmaRMSNorm, HPURMSNorm


class HPUTPAwareRMSNorm(TPAwareRMSNorm, HPURMSNorm):
    pass


class HPUTPAwareGemmaRMSNorm(TPAwareGemmaRMSNorm, HPUGemmaRMSNorm):
    pass
