# The GRPO settings released with ReViSe. These weights let a wrong answer outscore a right one (docs/method.md).
# Add --data and --videos. The model is what configs/sft/revise_paper.yaml leaves.
model: runs/sft/revise_paper
output_dir: runs/grpo/revise_paper
gain_weight: 1
summary_weight: 1
stop_weight: 0.5
format_weight: 0.05
gain_cap: null
gain_over: previous
gamma: 0.99
stop_turn: 2
stop_beta: 0
late_reward: 0
constrain: false
scale_rewards: group
learning_rate: 1e-6
lr_scheduler_type: constant
beta: 0.001
questions_per_step: 8
num_generations: 4
max_new_tokens: 256
max_steps: 100
