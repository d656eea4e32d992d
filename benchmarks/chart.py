"""Draws compare.py's ratios as a bar chart in SVG."""

from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

WIDTH, LEFT, LONGEST_BAR, TOP, BAR, GAP = 720, 90, 380, 44, 18, 10
COLOURS = {"pytorch": "#d9622b", "jax": "#3b74b8", "libtorch": "#d9622b"}
NAMES = {"pytorch": "PyTorch", "jax": "JAX", "libtorch": "LibTorch"}


class Bar(NamedTuple):
    workload: str
    peer: str
    mode: str
    ratio: float


def draw(path: Path, title: str, bars: list[Bar]) -> None:
    """The bars of one workload must follow each other."""
    scale = LONGEST_BAR / max([1.0, *(bar.ratio for bar in bars)])
    bottom = TOP + BAR * len(bars) + GAP * len({bar.workload for bar in bars})
    style = "font: 13px sans-serif; fill: #222"
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", width=str(WIDTH), height=str(bottom + 26), style=style)

    def add(tag: str, text: str = "", **attributes: float | str) -> None:
        shown = {
            name.replace("_", "-"): f"{x:.1f}" if isinstance(x, float) else str(x) for name, x in attributes.items()
        }
        SubElement(svg, tag, shown).text = text

    add("rect", width="100%", height="100%", fill="white")
    add("text", title, x=12, y=24, font_weight="bold")
    y = TOP - GAP
    for number, bar in enumerate(bars):
        if number == 0 or bars[number - 1].workload != bar.workload:
            y += GAP
            add("text", bar.workload, x=LEFT - 8, y=y + 13, text_anchor="end")
        add("rect", x=LEFT, y=y, width=bar.ratio * scale, height=BAR - 2, fill=COLOURS[bar.peer])
        label = f"{bar.ratio:.2f}x {NAMES[bar.peer]} ({bar.mode})"
        add("text", label, x=LEFT + max(bar.ratio, 1) * scale + 6, y=y + 13)
        y += BAR
    add("line", x1=LEFT + scale, x2=LEFT + scale, y1=TOP - 6, y2=bottom, stroke="#222", stroke_dasharray="3 3")
    add("text", "same speed", x=LEFT + scale, y=bottom + 15, text_anchor="middle")
    indent(svg)
    ElementTree(svg).write(path, encoding="unicode")
