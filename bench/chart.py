"""What the charts share. With no background, each colour must show on white and on black."""

from pathlib import Path
from typing import Any

INK = "#7d8590"
OUR_COLOUR = "#2f81f7"


def start_chart(rows: int, columns: int, size: tuple[float, float]) -> tuple[Any, Any]:
    """A figure, and its axes."""
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    # Text stays text, and the ids are fixed, so the file is small and the same each time.
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "matfuse", "font.size": 9})
    inked = ["text.color", "xtick.color", "ytick.color", "axes.edgecolor", "axes.labelcolor"]
    plt.rcParams.update(dict.fromkeys(inked, INK))
    plt.rcParams["font.sans-serif"] = ["DejaVu Sans", "Verdana"]
    figure, axes = plt.subplots(rows, columns, figsize=size, layout="constrained")
    return figure, axes


def save_chart(figure: Any, path: Path) -> None:
    figure.savefig(path, transparent=True, metadata={"Date": None})
