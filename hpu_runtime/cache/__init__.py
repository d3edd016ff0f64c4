"""The state that layers keep between steps, in groups that each have a block table."""
