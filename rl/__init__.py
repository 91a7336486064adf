"""GRPO: advantages, the loss and the trainer."""
