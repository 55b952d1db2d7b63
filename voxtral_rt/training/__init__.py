"""The paper's training recipe, on the networks that serve: the codec, text to speech, and preference tuning."""
