# No persistent summary: a prompt holds only the new frames and the indices seen.
memory: none
