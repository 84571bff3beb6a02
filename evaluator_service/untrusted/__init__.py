"""Code that runs in the sandbox, beside foreign Python or IR. Nothing that it says is believed."""
