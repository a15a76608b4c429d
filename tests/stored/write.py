"""Write the fixture of a new format version: `python -m tests.stored.write FOLDER`. Never rewrite an old one."""

import json
import sys
import tempfile
from pathlib import Path
from shutil import copytree

from tests.support.cli import trustfed
from tests.support.federation import Federation
from trustfed_lab.synthetic import lora_layout

AGENTS = ("a", "b", "c")
LAYOUT = lora_layout(1, 16, 8, 32, rank=2)


def write(out):
    with tempfile.TemporaryDirectory() as scratch:
        own = Federation(Path(scratch), layout=LAYOUT, training={"rounds": 2})
        own.start().add_agents(*AGENTS).finish()
        own.close()
        own.invite("gone")
        trustfed("revoke", "gone", "--state", own.state)
        trustfed("backup", out / "state", "--state", own.state)
        for name in AGENTS:
            copytree(own.folder / "agents" / name, out / "agents" / name)
        weights = {agent: record.verdict.weight for agent, record in own.records(2).items()}
        expected = {"adapters": [entry.adapter for entry in own.entries()], "weights": weights}
        (out / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    for lock in out.rglob("*.lock"):
        lock.unlink()


if __name__ == "__main__":
    write(Path(sys.argv[1]))
