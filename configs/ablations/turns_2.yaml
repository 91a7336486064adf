# At most 2 of the default 4 turns.
max_turns: 2
