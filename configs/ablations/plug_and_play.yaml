# The starting model chooses frames, with no training.
stage: start
