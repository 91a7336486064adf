# EAGER without summary adequacy.
summary_weight: 0
