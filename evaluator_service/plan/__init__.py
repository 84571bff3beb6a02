"""Reads, checks and rules on plans. Imports no torch."""
