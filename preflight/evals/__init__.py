"""Did the model change, and is it worse? Suites, pairing and drift."""
