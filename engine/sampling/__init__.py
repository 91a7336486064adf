"""From prompts to replies."""
