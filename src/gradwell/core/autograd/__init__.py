"""Reverse-mode differentiation.

Reading order: `nodes.py`, `recording.py`, `engine.py`, and then `views.py` for writes through views.
"""
