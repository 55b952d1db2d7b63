"""Stored voices: their files, their folder, and the embeddings that other engines use."""
