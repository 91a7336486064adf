# `foveate demo --task mixed` adds model, data and output_dir.
max_pixels: 784  # one token a frame
max_new_tokens: 160
probe_loss: true
dialogues_per_step: 12
max_steps: 3000
learning_rate: 2e-3
warmup_steps: 20
logging_steps: 20
save_steps: 3000
