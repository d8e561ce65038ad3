"""The groups of cases that families.py measures."""
