"""All that differs between model families."""
