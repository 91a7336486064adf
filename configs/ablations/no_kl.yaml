# No KL penalty.
beta: 0
