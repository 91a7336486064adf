# EAGER without the format term.
format_weight: 0
