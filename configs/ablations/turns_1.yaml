# At most 1 of the default 4 turns.
max_turns: 1
