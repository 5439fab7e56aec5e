"""A bar chart of speed ratios, as SVG."""

from html import escape
from math import ceil, log2

ROW, LABELS, OCTAVE, TOP = 20, 170, 110, 50


def bars(title: str, ratios: dict[str, float]) -> str:
    """Bars grow from 1 on a logarithmic scale, so a loss is as visible as a gain."""
    octaves = range(-1, ceil(log2(max(*ratios.values(), 2))) + 1)
    width, bottom = LABELS + OCTAVE * len(octaves) - 50, TOP + ROW * len(ratios)

    def x(ratio: float) -> float:
        return round(LABELS + OCTAVE * (log2(ratio) + 1), 1)

    parts = [f'<text x="10" y="20" font-weight="bold">{escape(title)}</text>']
    for ratio in (2.0**octave for octave in octaves):
        parts.append(f'<path d="M{x(ratio)} {TOP - 4}V{bottom}" stroke="{"#333" if ratio == 1 else "#ddd"}"/>')
        parts.append(f'<text x="{x(ratio)}" y="{TOP - 10}" text-anchor="middle">{ratio:g}×</text>')
    for row, (name, ratio) in enumerate(sorted(ratios.items(), key=lambda item: -item[1])):
        y, colour = TOP + ROW * row, "#2b6cb0" if ratio >= 1 else "#c05621"
        parts.append(f'<text x="{LABELS - 10}" y="{y + 13}" text-anchor="end">{escape(name)}</text>')
        parts.append(f'<path d="M{x(1)} {y + 9}H{x(ratio)}" stroke="{colour}" stroke-width="14"/>')
        parts.append(f'<text x="{x(max(ratio, 1)) + 5}" y="{y + 13}">{ratio:.2f}</text>')
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 10}"'
    head += ' font-family="sans-serif" font-size="13">\n<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([head, *parts, "</svg>\n"])
