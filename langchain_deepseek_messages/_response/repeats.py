"""Drops the words with which a follow-up repeats the reply before it."""


class RepeatFilter:
    """Holds text back while it repeats what was said, and lets it all go once it differs."""

    def __init__(self, said: str) -> None:
        self.unrepeated = said.strip()
        self._held: list[str] = []

    def feed(self, text: str) -> str:
        """Return what can be shown now."""
        text = text if self._held else text.lstrip()
        if text.startswith(self.unrepeated):
            rest, self.unrepeated = text.removeprefix(self.unrepeated), ""
            return rest
        if self.unrepeated.startswith(text):
            self._held += [text] if text else []
            self.unrepeated = self.unrepeated.removeprefix(text)
            return ""
        self.unrepeated = ""
        return "".join([*self._held, text])
