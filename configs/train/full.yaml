# The defaults of `foveate train --use_peft false`. With Qwen2.5-VL-3B they need one 80 GB GPU.
use_peft: false
sft_learning_rate: 2e-5
learning_rate: 1e-6
lr_scheduler_type: constant_with_warmup
warmup_steps: 10
max_steps: 500
beta: 0.03
load_best_model_at_end: true
