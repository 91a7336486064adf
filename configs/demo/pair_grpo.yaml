# `foveate demo --task pair` and ablate.yaml add model, data and output_dir. The rewards are the defaults.
questions_per_step: 8
num_generations: 8
max_steps: 120
learning_rate: 5e-4
lr_scheduler_type: constant
beta: 0.03
save_steps: 120
