# At most 3 of the default 4 turns.
max_turns: 3
