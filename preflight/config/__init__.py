"""preflight.toml and flags, turned into frozen, typed settings."""
