"""Real-time speech for voice agents, on Mistral's Voxtral TTS."""
