"""Markdown tables, and their place in the manual."""

import datetime
import os
import platform
import re
from importlib import metadata
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def table(header, rows):
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join("| " + " | ".join(row) + " |" for row in [header, rule, *rows])


def figure(value):
    """Two or three significant digits, with no exponent."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 3 else f"{value:.2f}"


def version(package):
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        raise SystemExit(f"{package} is missing: pip install . -r benchmarks/requirements.txt") from None


def machine():
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    processor = model[1] if model else platform.processor() or platform.machine()
    python = f"{platform.python_implementation()} {platform.python_version()}"
    return f"{datetime.date.today()}, {processor}, {os.cpu_count()} cores, {platform.system()}, {python}"


def publish(name, text, page=DOCS / "benchmarks.md"):
    """Replace what stands between the markers `<!-- name -->` and `<!-- /name -->`."""
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, opened, rest = page.read_text(encoding="utf-8").partition(start)
    _, closed, after = rest.partition(end)
    if not (opened and closed):
        raise SystemExit(f"{page} lacks the markers {start} and {end}")
    page.write_text(f"{before}{start}\n{text}\n{end}{after}", encoding="utf-8")
