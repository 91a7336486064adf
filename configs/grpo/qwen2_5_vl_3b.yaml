# GRPO of Qwen2.5-VL-3B, training the whole language model. Needs one 80 GB GPU.
# Add --data and --videos. The model is what configs/sft/qwen2_5_vl_3b.yaml leaves.
model: runs/sft/qwen2_5_vl_3b
output_dir: runs/grpo/qwen2_5_vl_3b
use_peft: false
learning_rate: 1e-6
lr_scheduler_type: constant_with_warmup
warmup_steps: 10
max_steps: 500
questions_per_step: 8
num_generations: 8
beta: 0.001
