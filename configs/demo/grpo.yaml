# `foveate demo` adds model, data and output_dir. The rewards are the defaults.
questions_per_step: 8
num_generations: 16
num_iterations: 3
max_steps: 270
learning_rate: 7e-4
lr_scheduler_type: linear
beta: 0.01
save_steps: 270
