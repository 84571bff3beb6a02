"""Makes kernel tasks from a seed, by composing operators. Needs no torch."""
