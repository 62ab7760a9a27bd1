"""The report on a thread, and its two tables."""

import html
from collections.abc import Iterator
from dataclasses import dataclass

_HEADINGS = ("Reply", "Model", "In", "Out", "Cached", "Cost", "Context", "Miss cost", "Cache miss")
_TEXT_COLUMNS = (1, 8)


@dataclass(frozen=True, kw_only=True)
class ReplyRow:
    """One reply. What cannot be known is None."""

    number: int
    """Counted from 1."""
    message_index: int
    model: str | None
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    cost: float | None
    currency: str | None
    context_share: float | None
    """How much of the context the thread filled after this reply."""
    missed_tokens: int = 0
    """The tokens that the request before had sent too, but that were not cached."""
    miss_cause: str | None = None
    miss_cost: float | None = None
    """How much more those tokens cost than if they had been cached."""

    @property
    def cached_share(self) -> float | None:
        if self.cached_tokens is None or not self.input_tokens:
            return None
        return self.cached_tokens / self.input_tokens


@dataclass(frozen=True, repr=False)
class ThreadReport:
    """A row for each reply. It prints as a table, and shows as one in a notebook."""

    rows: tuple[ReplyRow, ...]

    def __iter__(self) -> Iterator[ReplyRow]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> ReplyRow:
        return self.rows[index]

    def __repr__(self) -> str:
        table = [_HEADINGS, *map(_cells, self.rows)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = (
            "  ".join(
                cell.ljust(width) if column in _TEXT_COLUMNS else cell.rjust(width)
                for column, (cell, width) in enumerate(zip(cells, widths, strict=True))
            )
            for cells in table
        )
        return "\n".join(line.rstrip() for line in lines)

    def _repr_html_(self) -> str:
        rows = [_html_row("th", _HEADINGS), *(_html_row("td", _cells(row)) for row in self.rows)]
        return f"<table>{''.join(rows)}</table>"


def _cells(row: ReplyRow) -> tuple[str, ...]:
    return (
        str(row.number),
        _printable(row.model or "-"),
        _shown("{:,}", row.input_tokens),
        _shown("{:,}", row.output_tokens),
        _shown("{:.0%}", row.cached_share),
        _money(row.cost, row.currency),
        _shown("{:.1%}", row.context_share),
        _money(row.miss_cost, row.currency) if row.miss_cause else "",
        _printable(row.miss_cause or ""),
    )


def _shown(form: str, value: float | None) -> str:
    return "-" if value is None else form.format(value)


def _money(amount: float | None, currency: str | None) -> str:
    return "-" if amount is None else _printable(f"{amount:.6f} {currency}")


def _printable(text: str) -> str:
    """Escape line breaks and terminal codes, which a gateway's model name could hold."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _html_row(tag: str, cells: tuple[str, ...]) -> str:
    return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"
