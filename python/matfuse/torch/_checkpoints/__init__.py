"""Checkpoints that other tools have quantised. formats.py has a row for each kind."""
