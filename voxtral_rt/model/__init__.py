"""The checkpoint's files and its networks. `params`, `checkpoint` and `prompt` do not import torch."""
