# EAGER without early stop, so that nothing pays for a right answer.
stop_weight: 0
