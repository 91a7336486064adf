# GRPO of Qwen2.5-VL-3B, training a LoRA. Needs one 24 GB GPU.
# Add --data and --videos. The model is what configs/sft/qwen2_5_vl_3b_lora.yaml leaves.
model: runs/sft/qwen2_5_vl_3b_lora
output_dir: runs/grpo/qwen2_5_vl_3b_lora
use_peft: true
lora_r: 32
lora_alpha: 64
learning_rate: 1e-5
lr_scheduler_type: constant_with_warmup
warmup_steps: 10
max_steps: 500
questions_per_step: 8
num_generations: 8
beta: 0.001
