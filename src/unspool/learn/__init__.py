"""Calculations for learners that need no store."""
