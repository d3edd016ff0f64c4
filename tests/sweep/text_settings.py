"""What shrinking cannot know of a text architecture, by its `model_type`."""

#: Sizes that depend on each other, and options that the published checkpoints switch on.
SETTINGS = {}
#: Keys of the published config.json files that vLLM reads, and that transformers does not write.
PUBLISHED = {}
