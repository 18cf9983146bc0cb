"""Records per CPU-second as bars, for each workload that has peers."""

from collections.abc import Iterator
from html import escape

from benchmarks.report.tables import ENGINE_TITLES, TITLES, number
from benchmarks.report.targets import RATE
from benchmarks.results import Results

_WIDTH, _LEFT, _LONGEST, _ROW = 760, 190, 490, 22


def chart(results: Results) -> str:
    rows = list(_rows(results))
    height = _ROW * (len(rows) + 1)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" role="img" '
        f'viewBox="0 0 {_WIDTH} {height}" font-family="sans-serif" font-size="13" fill="#1f2328">',
        "<title>Records per CPU-second, by workload and engine</title>",
        '<rect width="100%" height="100%" fill="#fff"/>',
        *(
            f'<g transform="translate(0 {_ROW * (index + 1)})">{row}</g>'
            for index, row in enumerate(rows)
            if row
        ),
        "</svg>\n",
    ]
    return "\n".join(lines)


def _rows(results: Results) -> Iterator[str]:
    yield '<text x="12">Records per CPU-second: median and range. Each workload has its own scale.</text>'
    for workload, title in TITLES.items():
        runs = {name: values for name in ENGINE_TITLES if (values := results.values(workload, name, RATE))}
        if len(runs) < 2:
            continue
        pixels = _LONGEST / max(map(max, runs.values()))
        yield ""
        yield f'<text x="12" font-weight="bold">{escape(title)}</text>'
        for engine, values in runs.items():
            median = results.median(workload, engine, RATE)
            low, high = _LEFT + min(values) * pixels, _LEFT + max(values) * pixels
            colour = "#0969da" if engine == "transom" else "#afb8c1"
            yield (
                f'<text x="{_LEFT - 8}" text-anchor="end">{ENGINE_TITLES[engine]}</text>'
                f'<rect x="{_LEFT}" y="-12" width="{median * pixels:.1f}" height="16" fill="{colour}"/>'
                f'<path d="M{low:.1f} -4H{high:.1f}" stroke="#1f2328"/>'
                f'<text x="{high + 6:.1f}">{number(median)}</text>'
            )
