# Every GPU holds the whole model and optimizer.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 2  # GPUs on all machines; or pass --num_processes
