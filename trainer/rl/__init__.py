"""The parts of multi-turn GRPO: token contexts, credit, guards, and what TRL is asked to do."""
