import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edged.errors import InvalidInputError
from edged_exporters.label_files import read_labels
from edged_exporters.labels import align, checked, distinct

WANTED = ["café", "hot dog", "tea"]


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "labels").write_bytes(text.encode(encoding))
    return checked(read_labels(tmp_path / "labels"))


@pytest.mark.parametrize(
    "text",
    [
        "café\nhot dog\ntea",
        "cafe\u0301 \r\n hot dog\r\ntea\r\n\r\n",
        'label\n"café"\n"hot dog"\n"tea"\n',
        "café, hot\xa0dog, tea",
        "0 café\n1 hot dog\n2 tea",
        "0: café\n1: hot dog\n2: tea",
        "1. café\n2. hot dog\n3. tea",
        "Our classes\n\nid;name\n2;tea\n0;café\n1;hot dog\n;\n",
        "name\tindex\ncafé\t0\nhot dog\t1\ntea\t2",
        '["café", "hot dog", "tea"]',
        "{0: 'café', 1: 'hot dog', 2: 'tea'}",
        '{"tea": 2, "café": 0, "hot dog": 1}',
        '{"id2label": {"0": "café", "1": "hot dog", "2": "tea"}}',
        '{"0": ["n1", "café"], "1": ["n2", "hot dog"], "2": ["n3", "tea"]}',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_save_them_give_the_same_labels(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding) == WANTED


@pytest.mark.parametrize(
    "names", [["1 star", "2 stars"], ["2", "0", "1"], ["Smith, J", "Jones, K"], ["class", "lecture"], ["[none]", "a"]]
)
def test_names_that_look_like_structure_stay_names(tmp_path, names):
    assert read(tmp_path, json.dumps(names)) == names


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "needs 2 to"),
        ("cat\ndog\ncat", "classes 0 and 2 are both called 'cat'"),
        ("0,cat\n1,dog\n3,owl", "no gap"),
        ('{"0": "cat", "2": "dog"}', "no gap"),
        ("0,cat,pet\n1,dog,pet", "3 columns"),
        ('["cat", "dog"', "cannot read labels"),
        ("0.0,cat\n1.0,dog\n2.0,owl", "whole class index"),
        ("cat\tpet\ndog\tpet", "control character"),
        ('["cat", ""]', "empty label"),
    ],
)
def test_an_unclear_file_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read(tmp_path, text)


def test_a_legacy_encoding_is_refused(tmp_path):
    with pytest.raises(InvalidInputError, match="save it as UTF-8"):
        read(tmp_path, "café\ntea", "cp1252")


@given(st.text("ab01 ,;:\t\n\"'[]{}#", max_size=30))
def test_any_text_gives_labels_or_a_message(tmp_path, text):
    try:
        names = read(tmp_path, text)
    except InvalidInputError:
        return
    assert len(set(names)) == len(names) >= 2


@given(st.permutations(["Hot_Dog", "TEA", "café"]))
def test_labels_match_the_pools_in_any_order_case_or_spacing(labels):
    assert [labels[index] for index in align("m", labels, WANTED)] == ["café", "Hot_Dog", "TEA"]


def test_a_publishers_repeated_names_are_told_apart():
    assert distinct(["crane", "owl", "crane"]) == ["crane (0)", "owl", "crane (2)"]
