"""Images, video and audio: their encoders, and the way of their outputs into a pass."""
