"""How each engine is installed, started and stopped."""
