"""Turns what an engine does into trace events, without changing what the program does."""
