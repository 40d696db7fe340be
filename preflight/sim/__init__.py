"""A simulated serve. It shares no code with the checks, and answers from the request alone."""
