# Early stop pays nothing for a turn saved.
stop_beta: 0
