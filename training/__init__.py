"""What SFT and GRPO have in common: weights, micro-batches, the optimizer and checkpoints."""
