# Early stop pays as much for a turn saved as for the answer.
stop_beta: 1
