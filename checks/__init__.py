"""The built-in checks. They use the public API alone, like any other plugin."""
