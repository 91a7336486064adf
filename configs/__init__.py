"""Recipes and launch files."""
