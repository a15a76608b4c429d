import csv
import re
from html.parser import HTMLParser

import pytest
from typer.testing import CliRunner

from trustfed.app import make_app
from trustfed_common.errors import TrustFedError
from trustfed_lab.report import write_report
from trustfed_lab.report.sources import read_results
from trustfed_lab.report.tables import as_csv, markdown
from trustfed_lab.result import Result, RoundResult, write_result
from trustfed_server.store import Store
from trustfed_server.store.history import Record
from trustfed_server.verdict import Verdict

HOSTILE = '"><script src=//x>{{7*7}}</script>|'


def result_of(accuracy, rounds=3, agent="agent-0", stopped=None, **config):
    records = [
        RoundResult(
            round=number,
            accuracy=accuracy,
            cse=1 / number,
            perplexity=30.0,
            loss=3.4,
            weights={agent: 0.75, "bad": 0.25},
            trust={agent: 1, "bad": 0.2},
            reasons={"bad": [f"unlike {agent}"]},
            similarity={agent: {agent: 1}},
            backbone_perplexity_by_class={agent: 400},
        )
        for number in range(1, rounds + 1)
    ]
    return Result(
        config=config, attackers=["bad"], rows={agent: 10, "bad": 10}, rounds=records, stopped=stopped
    )


def save_grid(folder, results):
    for number, result in enumerate(results):
        write_result(folder / "runs" / str(number), result)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data

    def values(self, name):
        return [value for key, value in self.attributes if key == name]


GRID = [
    *(
        result_of(0.8, rule="oracle", attack=attack, seed=seed)
        for attack in ("ipm", "none")
        for seed in (1, 2)
    ),
    result_of(0.4, rule="mean", attack="ipm", seed=1, stopped="Round 4 had no updates."),
    result_of(0.6, rule="mean", attack="ipm", seed=2),
    result_of(0.79, rule="mean", attack="none", seed=1),
    result_of(
        None, rounds=0, rule="bulyan", attack="ipm", seed=1, stopped="The rule bulyan needs 11 agents."
    ),
]


def test_the_table_has_mean_and_spread_over_seeds_and_marks_what_did_not_run(tmp_path):
    save_grid(tmp_path, GRID)
    printed = CliRunner().invoke(make_app(), ["report", str(tmp_path), "--markdown"]).output
    assert "| Rule | none | ipm | Worst shortfall |" in printed
    assert "| mean | 79.0 | 50.0 ± 14.1 † | 30.0 |" in printed
    assert "| bulyan |  | n/a |  |" in printed
    assert "n/a: The rule bulyan needs 11 agents." in printed
    assert "| mean | 25.0 | 25.0 ± 0.0 † |" in markdown(GRID, "attackers-share")


def test_runs_with_other_settings_are_never_averaged_together():
    results = [
        result_of(value, rule="mean", attack="ipm", attackers=count) for count, value in ((10, 0.3), (2, 0.7))
    ]
    assert re.findall(r"attackers \d+|\d+\.0", markdown(results)) == [
        "attackers 2",
        "70.0",
        "attackers 10",
        "30.0",
    ]


def test_a_generating_task_leads_with_perplexity():
    assert markdown([result_of(0.3, rule="mean", attack="ipm", task="causal-lm")]).startswith("Perplexity:")


def test_every_cell_of_a_grid_links_to_its_runs_and_nothing_is_fetched(tmp_path):
    save_grid(tmp_path, GRID)
    page = Page(write_report(tmp_path))
    assert len(set(page.values("href"))) == 5
    assert {link.removeprefix("#") for link in page.values("href")} <= set(page.values("id"))
    assert not page.values("src")
    assert "url(" not in page.text


@pytest.mark.parametrize("runs", [1, 2])
def test_users_text_stays_text(tmp_path, runs):
    config = dict.fromkeys(["attack", "model", "data"], HOSTILE)
    results = [
        result_of(0.5, agent=HOSTILE, stopped=HOSTILE, rule=HOSTILE * (at + 1), **config)
        for at in range(runs)
    ]
    save_grid(tmp_path, results)
    page = Page(write_report(tmp_path))
    assert "script" not in page.tags
    assert HOSTILE in page.text
    assert r"\<script src=//x\>{{7\*7}}\</script\>\|" in markdown(results)


def test_a_long_run_makes_no_larger_a_page(tmp_path):
    sizes = []
    for rounds in (600, 6000):
        write_result(tmp_path, result_of(0.5, rounds))
        sizes.append(write_report(tmp_path).stat().st_size)
    assert sizes[1] < 1.1 * sizes[0]


def test_a_servers_state_shows_the_rounds_that_led_to_its_adapter(tmp_path):
    with Store(tmp_path, create=True) as store:
        start = store.history.commit("a0", "x", "hmp-gae", "s", [])
        store.history.commit(
            "a1", "x", "hmp-gae", "s", [Record("rolled-back", "counted", Verdict(1.0), rows=5)]
        )
        store.history.move_head(start.id)
        records = [
            Record("clinic", "counted", Verdict(1.0, 0.4, ("much too large",)), rows=7),
            Record("lab", "late", Verdict(0.0, 1.0, ("too slow for the deadline",))),
        ]
        entry = store.history.commit("a2", "x", "hmp-gae", "s", records)
        store.history.set_measures(entry, {"accuracy": 0.625, "cse": 1.0, "loss": 1.0, "perplexity": 2.7})
    text = Page(write_report(tmp_path)).text
    assert all(part in text for part in ("clinic", "much too large (1)", "late (1)", "62.5%"))
    assert "rolled-back" not in text


def test_a_folder_with_no_results_or_a_damaged_one_is_refused(tmp_path):
    with pytest.raises(TrustFedError, match="has no results"):
        read_results(tmp_path)
    (tmp_path / "result.json").write_text("{")
    with pytest.raises(TrustFedError, match=r"result\.json is not a result"):
        read_results(tmp_path)


def test_shortfalls_come_with_intervals_and_a_plan_makes_a_column():
    late = [result_of(0.8, rule=rule, attack="ipm", attack_from=11, seed=1) for rule in ("oracle", "nnm")]
    lines = markdown([*GRID, *late], "shortfall").splitlines()
    assert "| Rule | none | ipm | ipm, from 11 | Worst shortfall |" in lines
    assert "| mean | 1.0 | 30.0 ± 127.1 |  | ≥ 30.0 |" in lines
    with pytest.raises(TrustFedError, match="against oracle"):
        markdown(late[1:], "shortfall")


def test_the_csv_has_a_line_for_each_run_and_no_formula():
    rows = list(csv.DictReader(as_csv([*GRID, result_of(0.5, rule="=1+1", attack="none")]).splitlines()))
    assert len(rows) == len(GRID) + 1
    assert [row["accuracy"] for row in rows if row["rule"] == "mean"] == ["0.4", "0.6", "0.79"]
    assert rows[0]["rule"] == "'=1+1"
