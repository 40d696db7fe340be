"""Tools for deriving test inputs: the shrinker, the bisection, and edits of JSON."""
