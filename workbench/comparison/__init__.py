"""Metrics and verdicts. Nothing here knows which runtime it is judging."""
