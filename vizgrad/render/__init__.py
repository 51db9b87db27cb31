"""Turns a trace into what a person sees: terminal drawings, reports and images."""
