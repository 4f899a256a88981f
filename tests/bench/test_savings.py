"""`edged-bench exits` and `memory`, as users run them. What is counted is checked here, and what is timed is not."""

import re
import sys

import pytest
from kit import COLOURS, photo, write_model


def row(text, start):
    (line,) = (line for line in text.splitlines() if re.match(rf"[\s|]*{start}", line))
    return line


def test_exits_counts_the_stages_that_ran_and_scores_both_policies(bench, tmp_path):
    write_model(tmp_path / "pool", "deep", stages=[10, 10, 10])
    for index, colour in enumerate(COLOURS):
        (folder := tmp_path / "photos" / colour).mkdir(parents=True)
        for number in range(200):  # One in four is filed under the wrong colour.
            (folder / f"{number}.png").write_bytes(photo(colour if number % 4 else COLOURS[index - 1]))

    report = bench("exits", tmp_path / "pool", tmp_path / "photos").stdout
    assert row(report, "all").split()[1::2] == ["75.00%", "0.0%", "0.0%"]
    assert row(report, "adaptive").split()[1] == "75.00%"
    first, _, last = (float(row(report, rf"deep\s+{stage}").split()[-1].rstrip("%")) for stage in range(3))
    assert first == 100 and last < 50


def test_exits_refuses_photos_without_labels(bench, pool, tmp_path):
    (tmp_path / "loose.png").write_bytes(photo())
    assert "accuracy needs labels" in bench("exits", pool, tmp_path / "loose.png", code=1).stderr


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_reports_each_residency_and_scheme_and_leaves_nothing_behind(bench, tmp_path):
    for sharpness in (8, 9, 10):
        write_model(tmp_path / "pool", f"m{sharpness}", sharpness)
    residencies, schemes = bench("memory", tmp_path / "pool", "--max-size", 1).stdout.split("\n\n")
    assert len(re.findall(r"\| [1-9]\d+ MB +\|", residencies)) == 4
    assert row(residencies, "Resident, first").rstrip("| ").endswith("1.00")
    assert len(re.findall(r"\d+ MB, \d+ ms", schemes)) == len(schemes.splitlines()) - 2 >= 4
    assert [path.name for path in tmp_path.iterdir()] == ["pool"]
