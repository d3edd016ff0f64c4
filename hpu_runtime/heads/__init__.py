"""From a step's hidden states to its output, on static shapes and with one read from the device."""
