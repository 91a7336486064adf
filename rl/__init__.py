"""GRPO: its set-up, its batches, advantages and the loss."""
