# SFT alone.
stage: sft
