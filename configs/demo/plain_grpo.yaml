# The peer of `foveate bench learning`: one standardized update a batch. The benchmark adds the rewards of
# configs/ablations/outcome_only.yaml, the task's batch size, and each of its learning rates in turn.
num_iterations: 1
advantage_func: group_mean
scale_rewards: group
loss_type: dapo
importance_sampling_level: token
beta: 0.03
kl_type: sampled
anneal_to: 1
learning_rate: 5e-4
lr_scheduler_type: constant
warmup_steps: 0
