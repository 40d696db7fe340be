"""A tier that runs on several serves: finding them, gating each, and telling them apart."""
