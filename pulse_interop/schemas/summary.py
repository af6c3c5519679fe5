"""How a dataset or a model shows itself at a prompt and in a notebook."""

from collections.abc import Mapping
from html import escape


def text_summary(title: str, facts: Mapping[str, str]) -> str:
    return "\n".join([title, *(f"  {name}: {fact}" for name, fact in facts.items())])


def html_summary(title: str, facts: Mapping[str, str]) -> str:
    rows = "".join(
        f"<tr><th>{escape(name)}</th><td>{escape(fact)}</td></tr>" for name, fact in facts.items()
    )
    return f"<table><caption>{escape(title)}</caption>{rows}</table>"
