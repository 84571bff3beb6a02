"""Multi-turn episodes with rubric rewards."""
