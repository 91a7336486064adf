# Direct reasoning: the starting model sees 8 uniform frames once.
stage: start
agent: uniform
