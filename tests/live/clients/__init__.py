"""Real coding agents and agent libraries, run against servers that the tests start.

These programs call home by default. So they run only in a network namespace that has nothing but
loopback, with an empty environment, a home of their own and a made-up key.
"""
