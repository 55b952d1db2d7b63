"""The continuous batch: token ids in, frames of audio out. Runs as `python -m voxtral_rt.engine`."""
