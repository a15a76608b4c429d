"""Cut Dolly to the rows of docs/robustness.md: `python scripts/cut_dolly.py DATA_FOLDER OUT_FOLDER`."""

import json
import sys
from pathlib import Path

LONGEST = 300
UNPROBED = ("brainstorming", "classification")
SPLIT_UP = {"open_qa": 4, "general_qa": 2}
FOREIGN_ROWS = 300

Record = dict[str, str]


def read(path: Path) -> list[Record]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def write(path: Path, rows: list[Record]) -> None:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def short(path: Path) -> list[Record]:
    return [row for row in read(path) if len(row["prompt"]) + len(row["response"]) <= LONGEST]


def at_sites(rows: list[Record]) -> list[Record]:
    """A site for each category, and several for the largest: twelve in all."""
    return [
        row | {"site": f"{row['category']}-{number % SPLIT_UP.get(row['category'], 1)}"}
        for number, row in enumerate(rows)
    ]


def main(data: Path, out: Path) -> None:
    training, held_out = short(data / "dolly_train.jsonl"), short(data / "dolly_test.jsonl")
    write(out / "dolly_short_train.jsonl", training)
    write(out / "dolly_short_test.jsonl", held_out)
    write(out / "sites_test.jsonl", [row for row in held_out if row["category"] not in UNPROBED])
    write(out / "sites_train.jsonl", at_sites(training))
    queries = read(data / "banking77_train.jsonl")[: 2 * FOREIGN_ROWS]
    foreign = [
        {"prompt": row["text"], "response": row["label"].replace("_", " "), "category": UNPROBED[number % 2]}
        for number, row in enumerate(queries)
    ]
    known = [row for row in training if row["category"] not in UNPROBED]
    write(out / "bank_sites_train.jsonl", at_sites(known + foreign))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
