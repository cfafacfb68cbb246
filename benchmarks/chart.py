"""One bar for each comparison with another tool."""

import matplotlib.pyplot as plt

TOOLS = ("curl", "pooch", "requests-cache", "sftp")


def draw(results, path):
    rows = [row for row in results if row["peer"].startswith(TOOLS) and "WAL" not in row["peer"]][::-1]
    speeds = [row["theirs"] / row["ours"] for row in rows]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "feedkit", "font.size": 9})
    figure, axes = plt.subplots(figsize=(9, 0.3 * len(rows) + 0.8), layout="constrained")
    labels = [f"{row['work']}  vs  {row['peer']}" for row in rows]
    colours = ["#1a5fc8" if speed >= 1 else "#b3541e" for speed in speeds]
    bars = axes.barh(labels, [speed - 1 for speed in speeds], left=1, color=colours)
    axes.bar_label(bars, [f"{speed:.2f}" for speed in speeds], padding=3)
    axes.set(xscale="log", xlim=(min(speeds) / 1.8, max(speeds) * 1.8), xlabel="times as fast as the peer")
    axes.set_xticks(
        ticks := [tick for tick in (0.1, 0.25, 0.5, 1, 2, 4, 8) if tick > min(speeds) / 1.8], map(str, ticks)
    )
    axes.minorticks_off()
    axes.axvline(1, color="#555", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})
