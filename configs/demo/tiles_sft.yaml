# `foveate demo --task tiles` adds model, data and output_dir.
tools: [crop]
memory: history
frames_per_turn: 1
max_turns: 3
max_pixels: 784  # one token a frame
max_new_tokens: 160
probe_loss: true
dialogues_per_step: 12
max_steps: 1200
learning_rate: 2e-3
warmup_steps: 20
logging_steps: 20
save_steps: 1200
