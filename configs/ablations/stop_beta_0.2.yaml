# Early stop pays a fifth of the answer for a turn saved.
stop_beta: 0.2
