"""How each maker lays out a quantized layer in a checkpoint, and which layers it quantizes."""
