# The whole method: SFT, then GRPO. Each other GRPO variant differs from it as its file says.
stage: grpo
