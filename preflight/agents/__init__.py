"""Client profiles, and the check that runs an agent's session in a profile's shape."""
