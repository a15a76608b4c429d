"""What each format version wrote must open in this one. The folders' keys belong to no real federation."""

import json
from pathlib import Path
from shutil import copytree

import pytest

from tests.stored.write import AGENTS, LAYOUT
from tests.support.cli import trustfed
from trustfed_common.layout import adapter_hash
from trustfed_server.store import Store
from trustfed_server.store.database import SCHEMA_VERSION
from trustfed_server.weighing import read_rule_state


@pytest.mark.parametrize("version", range(1, SCHEMA_VERSION + 1))
def test_a_stored_federation_opens_whole_and_its_agents_go_on_with_their_credentials(federation, version):
    own = federation(layout=LAYOUT, training={"rounds": 3})
    copytree(Path(__file__).with_name(f"format-{version}"), own.folder, dirs_exist_ok=True)
    expected = json.loads((own.folder / "expected.json").read_text())
    assert adapter_hash(own.adapter()) == expected["adapters"][-1]

    assert own.start().add_agents(*AGENTS).finish().round == 3
    assert [entry.adapter for entry in own.entries()][:-1] == expected["adapters"]
    assert {agent: record.verdict.weight for agent, record in own.records(2).items()} == expected["weights"]
    assert [record.answer for record in own.records(3).values()] == ["counted"] * 3
    assert own.stored().agents["gone"].standing == "revoked"
    assert "is intact" in trustfed("audit", "--state", own.state)
    with Store(own.state) as store:
        rounds_remembered = read_rule_state(store, "hmp-gae")["agent/a"][0]
    assert rounds_remembered == 3
