"""The commands that call a daemon, and the sheet that goes to a spreadsheet and back."""

import csv
import json
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kit import COLOURS, daemon, edged, photo, refusal, write_model

from edged.cli.sheets import Row, guard, read_rows
from edged.errors import InvalidInputError


@pytest.fixture
def run(served):
    return lambda *words: edged(*words, "--target", served[0].address)


@pytest.fixture
def photos(tmp_path):
    for colour in COLOURS:
        (tmp_path / "photos" / colour.title()).mkdir(parents=True)
        (tmp_path / "photos" / colour.title() / "photo.txt").write_bytes(photo(colour))
    (tmp_path / "photos/Blue/notes.jpg").write_text("not a photo")
    return tmp_path / "photos"


def test_classify_feedback_explain_and_status(run, photos):
    before = json.loads(run("status", "--json").stdout)["feedback_count"]
    done = run("classify", photos / "Blue", photos / "absent.jpg", "--json")
    (answer,) = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, answer["predictions"][0]["label"]) == (1, "blue")
    assert "notes.jpg: the 11 bytes are not an image" in done.stderr
    assert "absent.jpg: No such file" in done.stderr
    assert run("feedback", answer["ticket"], "blue").stdout == "Counted.\n"
    assert json.loads(run("feedback", answer["ticket"], "--wrong", "--json").stdout) == {"counted": False}
    assert "Answered blue" in run("explain", answer["ticket"]).stdout
    assert f"Feedback on {before + 1:,} photo" in run("status").stdout


def test_teach_runs_every_model_on_a_labelled_folder(run, photos, served):
    before = served[1].status()
    result, after = json.loads(run("teach", photos, "--json").stdout), served[1].status()
    assert (result["taught"], len(result["skipped"])) == (3, 1)
    assert after.feedback_count == before.feedback_count + 3
    assert [new.run_count - old.run_count for old, new in zip(before.models, after.models, strict=True)] == [3] * 3
    (photos / "Red").rename(photos / "Rouge")
    assert "'Rouge' is not one of" in run("teach", photos).stderr
    assert served[1].status().feedback_count == after.feedback_count


def test_a_daemon_that_is_not_there_is_one_message():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        target = ["--target", "{}:{}".format(*closed.getsockname())]
        assert "is unavailable" in refusal("status", *target)
        assert "was too late" in refusal("status", *target, "--wait-s", 1)


def test_a_sheet_goes_out_as_text_and_comes_back_with_each_bad_row_named(tmp_path, photos):
    write_model(tmp_path / "pool", "[bold]\x1b[2J", labels=["=1+1", "grün", "[/blue]"])
    sheet = tmp_path / "sheet.csv"
    with daemon(tmp_path / "pool") as (server, client):
        target = ["--target", server.address]
        shown = edged("classify", photos, photos, "--csv", sheet, *target).stdout + edged("status", *target).stdout
        assert "\x1b" not in shown
        assert "[/blue]" in shown
        with sheet.open(encoding="utf-8-sig", newline="") as file:
            header, *rows = csv.reader(file)
        assert [row[2] for row in rows] == ["[/blue]", "grün", "'=1+1"] * 2
        for row, label in zip(rows, ["", "Grün ", "'=1+1", "mauve", "grün", "grün"], strict=True):
            row[4] = label
        rows[4][1] = rows[4][1][:-3]
        with sheet.open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file, delimiter=";").writerows([["Table 1"], header, *rows, []])
        done = edged("feedback", "--csv", sheet, "--json", *target)
        result = json.loads(done.stdout)
        assert (done.returncode, result["counted"], client.status().feedback_count) == (1, 3, 3)
        assert [problem.split(":")[0] for problem in result["bad_rows"]] == ["row 6", "row 7"]


def verdicts(tmp_path, data):
    (tmp_path / "sheet.csv").write_bytes(data.encode() if isinstance(data, str) else data)
    return [(row.cells["ticket"], *row.verdict()) for row in read_rows(tmp_path / "sheet.csv") if row.filled_in]


@pytest.mark.parametrize(
    "text",
    [
        'ticket,label\nt1,"café, noir"\nt2,dog',
        '\ufeffticket,label\r\nt1,"café, noir"\r\n,\r\nt2,dog\r\n\r\n',
        'ticket,label\rt1,"café, noir"\rt2,dog\r',
        "sep=;\nTicket;Label;;\nt1;café, noir;;\nt2;dog;;\n",
        "Table 1\n\n LABEL \tnote\tticket\ncafé, noir\t\tt1\ndog\xa0\tsure\t t2\n\t\tt3",
        '"ticket", "label"\n"t1", "café, noir"\n"t2", "dog"\n',
        'ticket,label\nt1,"café, noir"\nticket,label\nt2,dog',
    ],
)
def test_a_sheet_reads_the_same_however_it_was_saved(tmp_path, text):
    assert verdicts(tmp_path, text) == [("t1", "café, noir", None, None), ("t2", "dog", None, None)]


def test_excels_plain_csv_is_read_if_only_other_columns_have_accents(tmp_path):
    assert verdicts(tmp_path, "photo,ticket,label\r\ncafé,t1,dog".encode("cp1252")) == [("t1", "dog", None, None)]


def test_a_sheet_takes_class_indices_and_thumbs(tmp_path):
    found = verdicts(tmp_path, "ticket;Class index;correct\nt1;2,0;\nt2;;TRUE\nt3;;no\nt4;0;FALSE")
    assert found == [("t1", None, 2, None), ("t2", None, None, True), ("t3", None, None, False), ("t4", None, 0, None)]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("ticket,label\nt1,café".encode("cp1252"), "CSV UTF-8"),
        ("ticket,label\nt1,dog".encode("utf-16"), "CSV UTF-8"),
        ("t1,dog", "header"),
        ("ticket,label,Label\nt1,a,b", "two columns"),
        ("ticket,label\nt1,café, noir", "more cells"),
        ("ticket,class_index\nt1,1.000", "whole number"),
        ('ticket,label,note\nt1,dog,"6 inch\nt' + "A" * 90 + ",cat,\n", "unclosed quote"),
    ],
)
def test_an_unclear_sheet_is_refused_with_the_cause(tmp_path, data, cause):
    with pytest.raises(InvalidInputError, match=cause):
        verdicts(tmp_path, data)


@given(st.text("=+-@'a ", min_size=1))
def test_a_guarded_label_is_no_formula_and_comes_back_the_same(label):
    assert guard(label).lstrip()[:1] not in tuple("=+-@")
    assert Row(1, {"label": guard(label)}, False).verdict()[0] == label
