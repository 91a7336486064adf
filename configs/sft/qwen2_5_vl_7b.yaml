# SFT of Qwen2.5-VL-7B, training the whole language model. Needs several 80 GB GPUs under ZeRO (docs/scaling.md).
# Add --data (dialogues).
model: Qwen/Qwen2.5-VL-7B-Instruct
output_dir: runs/sft/qwen2_5_vl_7b
use_peft: false
learning_rate: 2e-5
lr_scheduler_type: cosine
warmup_steps: 0.03
num_train_epochs: 2
dialogues_per_step: 16
