# The reward of configs/grpo/revise_paper.yaml.
gain_weight: 1
summary_weight: 1
stop_weight: 0.5
format_weight: 0.05
gain_cap: null
gain_over: previous
stop_turn: 2
stop_beta: 0
late_reward: 0
