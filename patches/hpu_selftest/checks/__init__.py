"""What is asked of an engine. These modules run in its process."""
