# Architectures that vLLM would run wrongly here, or not at all. Those whose code is for GPUs alone
# are refused without a row, and need one only to name an option that serves them `instead`.
# `make sweep` checks that each such option does. What only older releases get wrong is in the manifest.

- cause: vLLM runs it in transformers' own code, and leaves out the layers of its head
  architectures:
    - BertGenerationDecoder
    - BertLMHeadModel
    - CamembertForCausalLM
    - Data2VecTextForCausalLM
    - ElectraForCausalLM
    - ErnieForCausalLM
    - RobertaForCausalLM
    - RobertaPreLayerNormForCausalLM
    - RoCBertForCausalLM
    - XLMRobertaForCausalLM
    - XLMRobertaXLForCausalLM
    - XmodForCausalLM

- cause: vLLM runs it in transformers' own code, and drops the mask that the model computes
  architectures: [AXK2ForCausalLM, DogeForCausalLM, Kolibri1_1ForCausalLM]

- cause: vLLM runs it in transformers' own code, and cannot take over its kind of attention
  architectures: [CodeGenForCausalLM, DiffLlamaForCausalLM, JetMoeForCausalLM]

- cause: it is one part of a larger model, and vLLM cannot run that part alone
  architectures:
    - Emu3ForCausalLM
    - Gemma4AssistantForCausalLM
    - Gemma4UnifiedAssistantForCausalLM
    - MllamaForCausalLM
    - MoshiForCausalLM

- cause: vLLM has dropped its code for it, and cannot run that of transformers
  architectures: [Phi4MultimodalForCausalLM]

- cause: vLLM's code for it runs on GPUs alone
  architectures: [DSparkMiniMaxDraftModel, MiniCPM5MoeForCausalLM, MiniMaxM3MTP]

- cause: some of its experts only pass their input on, which Habana's op cannot
  architectures: [LongcatFlashForCausalLM, LongcatFlashNgramForCausalLM]

- cause: vLLM runs its delta rule in Triton kernels
  architectures: [OlmoHybridForCausalLM]

- cause: vLLM's code for it runs on GPUs alone
  instead: --model-impl transformers
  architectures: [FlintForCausalLM]

- cause: its layers are of Mamba 1, and the runtime has only Mamba 2
  architectures:
    [FalconMambaForCausalLM, JambaForCausalLM, JambaForSequenceClassification, MambaForCausalLM]

- cause: its answers about images are not finite here, and its class cannot run without an encoder
  architectures: [Gemma3nForConditionalGeneration]

- cause: its image encoder is written for GPUs
  instead: --language-model-only
  architectures: [MiniMaxM3SparseForConditionalGeneration]

- cause: the tokens of its images attend in both directions, which is served only for Gemma 3 and 4
  architectures: [Molmo2ForConditionalGeneration, PaliGemmaForConditionalGeneration]
