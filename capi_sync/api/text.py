"""Text from a cluster or a file, made safe to show."""


def printable(text: str) -> str:
    """Escape what a terminal would obey, since text from a cluster or a file is only text."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
