"""Gradwell: a deep-learning framework that is Python all the way down."""
