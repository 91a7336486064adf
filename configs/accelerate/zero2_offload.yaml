# ZeRO-2 with the optimizer in host memory, of which it takes about 18 bytes for each trained weight.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_machines: 1
num_processes: 2  # GPUs on all machines; or pass --num_processes
deepspeed_config:
  deepspeed_multinode_launcher: standard
  zero_stage: 2
  offload_optimizer_device: cpu
