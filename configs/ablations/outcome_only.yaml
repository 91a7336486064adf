# 1 for a right answer, and nothing else.
gain_weight: 0
summary_weight: 0
format_weight: 0
stop_beta: 0
gamma: 1
stop_weight: 1
late_reward: 1
grounding_weight: 0
reward_funcs: []
reward_weights: []
