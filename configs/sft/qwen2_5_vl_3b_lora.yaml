# SFT of Qwen2.5-VL-3B, training a LoRA. Needs one 24 GB GPU.
# Add --data (dialogues).
model: Qwen/Qwen2.5-VL-3B-Instruct
output_dir: runs/sft/qwen2_5_vl_3b_lora
use_peft: true
lora_r: 32
lora_alpha: 64
learning_rate: 2e-4
lr_scheduler_type: cosine
warmup_steps: 0.03
num_train_epochs: 2
dialogues_per_step: 16
