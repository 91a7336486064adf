# Three updates a batch under a strong, exact KL term, which is annealed with the learning rate from batch 12 to 24.
# Try it with `foveate bench learning --cases pair --settings configs/demo/annealed_grpo.yaml`.
num_iterations: 3
max_steps: 144
learning_rate: 1e-3
lr_scheduler_type: constant
beta: 0.1
kl_type: exact
anneal_to: 0.2
anneal_start: 0.25
anneal_end: 0.5
