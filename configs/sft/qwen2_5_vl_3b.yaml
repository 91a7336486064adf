# SFT of Qwen2.5-VL-3B, training the whole language model. Needs one 80 GB GPU.
# Add --data (dialogues).
model: Qwen/Qwen2.5-VL-3B-Instruct
output_dir: runs/sft/qwen2_5_vl_3b
use_peft: false
learning_rate: 2e-5
lr_scheduler_type: cosine
warmup_steps: 0.03
num_train_epochs: 2
dialogues_per_step: 16
