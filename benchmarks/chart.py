"""The README's bar chart, as plain SVG."""

from html import escape

from benchmarks.report import figure

WIDTH, LABELS, BARS, ROW = 760, 190, 380, 26
# Its own background keeps it readable on a dark page.
STYLE = (
    "text{font:13px system-ui,Helvetica,Arial,sans-serif;fill:#1f2328}"
    ".title{font-weight:600;font-size:14px}.name{text-anchor:end}.note{font-size:11px;fill:#59636e}"
)


def text(x, y, content, style=""):
    return f'<text x="{x:.0f}" y="{y}" class="{style}">{escape(content)}</text>'


def draw(works, baseline, footer):
    """A panel for each work: speed on a linear scale, as a multiple of `baseline` and as CPU time."""
    shapes, y = [], 6
    for work in works:
        times = work["times"]
        y += ROW
        shapes.append(text(16, y, work["title"], "title"))
        for name, time in times.items():
            y += ROW
            length = max(BARS * min(times.values()) / time, 1)
            colour = "#0969da" if name.startswith("streamfsm") else "#8c959f"
            label = f"{figure(times[baseline] / time)}x ({figure(time)} {work['unit']})"
            shapes += [
                text(LABELS - 10, y, name, "name"),
                f'<rect x="{LABELS}" y="{y - 14}" width="{length:.1f}" height="19" rx="2" fill="{colour}"/>',
                text(LABELS + length + 8, y, label),
            ]
        y += 12
    shapes += [text(16, y + 14 + 16 * n, line, "note") for n, line in enumerate(footer)]
    height = y + 14 + 16 * len(footer)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {height}">',
            f"<title>Translation speed as a multiple of {escape(baseline)}</title><style>{STYLE}</style>",
            f'<rect width="{WIDTH}" height="{height}" rx="6" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )
