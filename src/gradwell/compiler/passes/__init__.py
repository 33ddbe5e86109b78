"""Passes over kernel IR. Each is a function from a function to a function."""
