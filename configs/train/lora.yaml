# The defaults of `foveate train`. With Qwen2.5-VL-3B they need one 24 GB GPU.
use_peft: true
learning_rate: 1e-5
lr_scheduler_type: constant_with_warmup
warmup_steps: 10
max_steps: 500
beta: 0.03
load_best_model_at_end: true
