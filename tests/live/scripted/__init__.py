"""Real vLLM with a large model's template and parsers, and a script in place of the model.

Only the scheduler and the model are replaced. Routes, validation, templates, the detokenizer, stop
strings, grammars, parsers and metrics are vLLM's own. Logprobs and timing are made up.

Tests import `families` and `launcher`. The other modules run in vLLM's environment, and use private
APIs of the pinned release.
"""
