"""The head of a model that embeds, classifies or scores."""
