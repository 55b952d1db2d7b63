"""From the model's float32 samples at 24 kHz to what a listener gets. Everything here is synchronous."""
