"""The fast path of a local model: packed forward passes, sampling and frame embeddings."""
