"""The ways of measuring: each runs one engine once and returns its figures."""
