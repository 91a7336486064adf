# The SFT settings released with ReViSe. Its authors used 8,000 dialogues distilled from GPT-4o, of which at least 45%
# select before they answer. Add --data.
model: Qwen/Qwen2.5-VL-3B-Instruct
output_dir: runs/sft/revise_paper
learning_rate: 2e-5
num_train_epochs: 2
dialogues_per_step: 16
