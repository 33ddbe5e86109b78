"""Data that ships with Gradwell. Nothing here is public yet."""
