"""Runs plans on real memory. A runner uses it, and so does the sandbox, for Triton's interpreter."""
