"""What can go wrong around a child process, by whose fault it is."""


class SandboxUnavailable(Exception):
    """This machine lacks a layer of the sandbox."""


class SandboxFault(Exception):
    """The infrastructure failed, not the child. The work may be tried again."""


class ChildEnded(Exception):
    """The child ended by its own doing, or because its owner killed it."""

    def __init__(self, description: str, output: str) -> None:
        super().__init__(description, output)
        self.description = description
        self.output = output

    def __str__(self) -> str:
        return f"{self.description}\n{self.output}".rstrip()


class FrameTooLarge(ChildEnded):
    """The child announced a longer message than its owner takes, and was killed."""
