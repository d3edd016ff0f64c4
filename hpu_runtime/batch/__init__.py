"""A step's work on the host: the requests, the passes that cover it, and their shapes."""
