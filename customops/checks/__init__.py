"""Verification: input generation, the three witnesses, diagnosis and reports."""
