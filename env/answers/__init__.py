"""Read what an answer says, and compare it with the reference."""
