"""`foveate train`: from a question file to a trained and scored policy."""
