# `foveate demo --task mixed` adds model, data and output_dir. The rewards are the defaults.
questions_per_step: 20
num_generations: 8
num_iterations: 3
max_steps: 360
learning_rate: 5e-4
lr_scheduler_type: linear
beta: 0.03
save_steps: 360
