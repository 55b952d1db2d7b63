"""Aids that make a small model speak after an hour or two on a CPU. A `[guided]` section in the settings turns them on.

The paper's codec learns its own latents, which takes a GPU days. Here signal analysis fixes them: one acoustic code is
the pitch, the others are principal components of the spectral envelope, and the semantic code is a phone. The decoder
is then built as a vocoder, the encoder learns by regression, and the backbone is shown where in the text to look.
"""
