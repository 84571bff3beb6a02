"""Contracts, clients and server plumbing that every part of kernel-env shares. Imports no torch."""
