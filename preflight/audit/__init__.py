"""Grade traffic that was already answered, from its logs."""
