"""What is known of each architecture by its name: whether it is served, and on what evidence."""
