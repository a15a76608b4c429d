"""What labels, prompts and chats mean."""

import json

import pytest

from trustfed_common.data.reader import read_rows
from trustfed_common.data.source import DataSource
from trustfed_common.errors import TrustFedError
from trustfed_common.rows import Row

NEWS = ("World", "Sports", "Business", "Sci/Tech")
STARS = ("1", "2", "3", "4", "5")


def labelled(values, labels=()):
    return read_rows([{"text": "a", "label": value} for value in values], "classification", labels)


@pytest.mark.parametrize(
    ("values", "labels", "expected"),
    [
        (["business", " SCI/TECH "], NEWS, [2, 3]),
        ([3, 2], NEWS, [3, 2]),
        ([2.0, "2.0", "2,00", "02", "2.000e+00", "Business"], NEWS, [2] * 6),
        ([1, "2.0", 5], STARS, [0, 1, 4]),
        (["7", "007"], ("007", "7"), [1, 0]),
        (["1.10", "1.1"], ("1.1", "1.10"), [1, 0]),
        ([-1, 1], ("1", "-1"), [1, 0]),
        ([True, "FALSE"], ("false", "true"), [1, 0]),
        (["NA", "None"], ("None", "NA"), [1, 0]),
        (["cafe\u0301", "m2", "m²"], ("m2", "m²", "café"), [2, 0, 1]),
    ],
)
def test_a_label_means_the_same_whichever_classes_a_site_has(values, labels, expected):
    assert [row.label for row in labelled(values, labels).rows] == expected
    assert [labelled([value], labels).rows[0].label for value in values] == expected


@pytest.mark.parametrize(
    ("values", "labels", "cause"),
    [
        ([1, 2, 3, 4], NEWS, "row 4: unknown label '4'.*counts from 1"),
        ([1, 0], STARS, "row 2: unknown label '0'.*read as a name"),
        ([0], ("1", "2", "other"), "read as a name"),
        ([1.5], NEWS, "unknown label '1.5'"),
        (["1.000"], NEWS, "unknown label '1.000'"),
        ([-1], NEWS, "Numbers run from 0 to 3"),
        (["7.0"], ("007", "7"), "unknown label"),
        (["word " * 50], (), "Check --label-column"),
    ],
)
def test_a_label_that_could_be_misread_is_refused(values, labels, cause):
    with pytest.raises(TrustFedError, match=cause):
        labelled(values, labels)


def test_numbers_that_may_count_from_one_are_remarked_on():
    assert "1 is Sports, 2 is Business. No row has 0" in labelled([1, 2], NEWS).summary()
    assert "No row has 0" not in labelled([0, 2], NEWS).summary()


def test_discovered_labels_are_sorted_and_merged_across_spellings():
    table = labelled(["b", "C", "B ", "a", "B"])
    assert (table.label_counts, [row.label for row in table.rows]) == (
        {"a": 1, "B": 3, "C": 1},
        [1, 2, 1, 0, 1],
    )
    assert labelled([10, "2.0", 2, 1]).labels == ("1", "2", "10")


def test_label_names_win_over_numbers_from_another_list():
    assert read_rows([{"text": "a", "label": 0, "label_text": "Sports"}], labels=NEWS).rows[0].label == 1


def test_the_summary_has_rows_columns_every_label_and_no_control_characters():
    rows = [{"Text": "a", "label": "x\x1b[2J", "id": 1}, {"Text": "", "label": "y", "id": 2}]
    assert read_rows(rows, labels=("x\x1b[2J", "y")).summary().splitlines() == [
        "Rows: 1",
        "Task: classification",
        "Columns: text from Text; label from label",
        "Labels: 2",
        "  x [2J  1",
        "  y      0",
        "Skipped 1 row: 1 with no text.",
        "Columns not used: id.",
    ]


def turns(*pairs, keys=("role", "content")):
    return [dict(zip(keys, pair, strict=True)) for pair in pairs]


ASK, ANSWER = ("user", "Q"), ("assistant", "A")
PAIR = Row("Q", response="A")
HISTORY = (("system", "S"), ("user", "q"), ("assistant", "a"))


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"prompt": "Q", "response": "A", "category": "c"}, PAIR),
        ({"Question": "Q", "Answer": "A"}, PAIR),
        ({"input": "Q", "output": "A"}, PAIR),
        ({"instruction": "Q", "input": "", "output": "A", "text": "all of it"}, PAIR),
        ({"instruction": "Q", "input": "I", "output": "A"}, Row("Q\n\nI", response="A")),
        ({"instruction": "Q", "context": "C", "response": "A"}, Row("Q\n\nC", response="A")),
        ({"prompt": "Q", "completion": "\n  a\n  b\n"}, Row("Q", response="  a\n  b")),
        ({"system": "S", "prompt": "Q", "response": "A"}, Row("Q", response="A", history=HISTORY[:1])),
        (
            {"messages": turns(*HISTORY, ASK, ANSWER, ("user", "bye"))},
            Row("Q", response="A", history=HISTORY),
        ),
        ({"messages": json.dumps(turns(ASK, ANSWER))}, PAIR),
        ({"messages": turns(("User", [{"type": "text", "text": "Q"}]), ANSWER)}, PAIR),
        ({"conversations": turns(("human", "Q"), ("gpt", "A"), keys=("from", "value"))}, PAIR),
        ({"prompt": turns(ASK), "completion": turns(ANSWER)}, PAIR),
        ({"text": "All of it"}, Row("", response="All of it")),
    ],
)
def test_each_generation_format_is_recognised(record, expected):
    table = read_rows([record])
    assert (table.task, table.labels, list(table.rows)) == ("causal-lm", (), [expected])


def test_an_alpaca_input_counts_even_if_the_first_rows_have_none():
    plain = {"instruction": "Q", "output": "A"}
    assert read_rows([plain] * 100 + [plain | {"input": "I"}]).rows[-1].text == "Q\n\nI"


def test_rows_with_nothing_to_learn_are_skipped_by_cause():
    image = [{"type": "image_url"}]
    chats = [[ASK, ANSWER], [ASK], [ANSWER], [ASK, ("tool", "1"), ANSWER], [("user", image), ANSWER]]
    assert read_rows({"messages": turns(*chat)} for chat in chats).skipped == dict.fromkeys(
        ("no response", "no prompt", "a tool call or an unknown role", "a message that is not text"), 1
    )
    alpaca = [{"instruction": text, "input": "I", "output": "A"} for text in ("Q", "")]
    assert read_rows(alpaca).skipped == {"no prompt": 1}


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"prompt": "Q", "antwort": "A"}, "no response column"),
        ({"messages": "hello"}, "must hold a JSON list"),
        ({"messages": [{"role": "user", "said": "Q"}]}, "must hold a JSON list"),
        ({"prompt": "Q", "response": "A", "output": "B"}, "--response-column"),
    ],
)
def test_an_unclear_generation_row_is_refused(record, cause):
    with pytest.raises(TrustFedError, match=f"row 1: .*{cause}"):
        read_rows([record], "causal-lm")


def test_a_named_response_column_decides_the_task_and_is_not_also_the_prompt(tmp_path):
    (tmp_path / "a.csv").write_text("title,text,label\nQ,A,x\n")
    assert list(read_rows(DataSource(path=str(tmp_path), response_column="text")).rows) == [PAIR]
