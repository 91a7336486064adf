# A summary without the five fields.
memory: notes
