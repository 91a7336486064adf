"""What SFT and GRPO have in common: the loop, the weights, the optimizer, the log and checkpoints."""
