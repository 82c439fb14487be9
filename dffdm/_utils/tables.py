"""Rows of text as aligned tables. The first `labels` columns are left-aligned, the others right-aligned."""

from collections.abc import Sequence


def format_plain_table(rows: Sequence[Sequence[str]], labels: int = 1) -> str:
    return "\n".join("  ".join(row).rstrip() for row in _pad_cells(rows, labels))


def format_markdown_table(rows: Sequence[Sequence[str]], labels: int = 1) -> str:
    header, *body = _pad_cells([[cell.translate(_ESCAPES) for cell in row] for row in rows], labels)
    rule = ["-" * (len(cell) - 1) + ("-" if column < labels else ":") for column, cell in enumerate(header)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body))


_ESCAPES = {ord(character): f"\\{character}" for character in "\\|<["}


def _pad_cells(rows: Sequence[Sequence[str]], labels: int) -> list[list[str]]:
    cells = [[_replace_unprintable(cell) for cell in row] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        for column, width in enumerate(widths):
            row[column] = row[column].ljust(width) if column < labels else row[column].rjust(width)
    return cells


def _replace_unprintable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
