"""Dialogues, their teachers, and supervised training on them."""
