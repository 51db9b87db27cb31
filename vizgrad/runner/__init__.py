"""Runs scripts under an engine, in this process or in a child."""
