"""Draws how many times as fast we are, as bars on a logarithmic axis."""

import math
from html import escape

ROW, LEFT, WIDTH, DOUBLING = 18, 210, 720, 110


def draw(title: str, ratios: dict[str, float]) -> str:
    level = LEFT + DOUBLING // 2
    height = (len(ratios) + 3) * ROW
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif"'
        ' font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="8" y="{ROW}" font-weight="bold">{escape(title)}</text>',
    ]
    for row, (name, ratio) in enumerate(ratios.items(), 2):
        end = min(max(level + math.log2(ratio) * DOUBLING, LEFT), WIDTH - 45)
        top = row * ROW
        parts += [
            f'<text x="8" y="{top + 11}">{escape(name)}</text>',
            f'<rect x="{min(level, end):.0f}" y="{top}" width="{abs(end - level):.0f}" height="14"'
            f' fill="{"#2a6fb0" if ratio >= 1 else "#c8553d"}"/>',
            f'<text x="{max(level, end) + 5:.0f}" y="{top + 11}">{ratio:.2f}</text>',
        ]
    parts.append(f'<path d="M{level} {2 * ROW - 4}V{height - ROW}" stroke="black"/>')
    return "\n".join([*parts, "</svg>\n"])
