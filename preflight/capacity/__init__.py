"""How many long sessions a serve holds: on paper, and measured."""
