"""Every command as a function: settings in, evidence out. `preflight` exports them."""
