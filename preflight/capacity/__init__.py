"""Calculate and measure how many long sessions a serve holds."""
