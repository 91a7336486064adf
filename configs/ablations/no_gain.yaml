# EAGER without confidence gain.
gain_weight: 0
