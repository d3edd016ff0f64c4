"""From logits to tokens, on static shapes and with one read from the device."""
