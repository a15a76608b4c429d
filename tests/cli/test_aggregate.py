"""`trustfed aggregate` on folders that stock PEFT wrote."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModelForSequenceClassification, LlamaConfig, LlamaModel, PreTrainedTokenizerFast
from typer.testing import CliRunner

from trustfed.commands.aggregate import app
from trustfed_common.errors import TrustFedError

WEIGHTS, CONFIG = "adapter_model.safetensors", "adapter_config.json"
SITES = ["a", "b", "c", "d", "e"]
LABELS = ["sport", "arts", "money"]
WORDS = 30


def draw(count, generator):
    """Rows of four words, all from their label's third of the vocabulary."""
    labels = torch.randint(3, (count,), generator=generator)
    return 1 + 10 * labels[:, None] + torch.randint(10, (count, 4), generator=generator), labels


def stock_model(folder):
    return AutoModelForSequenceClassification.from_pretrained(folder, num_labels=3)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A tiny Llama, a base adapter, five honest sites, one that flips its labels, and clean rows."""
    root, generator = tmp_path_factory.mktemp("aggregate"), torch.Generator().manual_seed(0)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    LlamaModel(LlamaConfig(vocab_size=WORDS + 1, pad_token_id=0, **sizes)).save_pretrained(root / "llama")
    words = Tokenizer(models.WordLevel({f"w{index}": index for index in range(WORDS + 1)}, "w0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=words, pad_token="w0").save_pretrained(root / "llama")

    lora = LoraConfig(task_type="SEQ_CLS", r=4, lora_alpha=8, target_modules=["q_proj", "v_proj"])
    get_peft_model(stock_model(root / "llama"), lora).save_pretrained(root / "work/base")
    for site in [*SITES, "flipper"]:
        model = PeftModel.from_pretrained(stock_model(root / "llama"), root / "work/base", is_trainable=True)
        optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 0.01)
        for _ in range(4):
            tokens, labels = draw(4, generator)
            model(tokens, labels=(labels + (site == "flipper")) % 3).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        model.save_pretrained(root / "work" / site)
    tokens, labels = (each.tolist() for each in draw(64, generator))
    for name, spellings in (("named", LABELS), ("numbered", range(3))):
        rows = zip(tokens, labels, strict=True)
        lines = [f"{' '.join(f'w{token}' for token in row)},{spellings[label]}" for row, label in rows]
        (root / f"work/{name}.csv").write_text("\n".join(["text,label", *lines]))
    return root


@pytest.fixture(autouse=True)
def work(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(trained / "work", tmp_path / "work"))


def aggregate(*arguments, out="out"):
    command = ["--base", "base", "--out", out, *arguments]
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def weights(*arguments):
    return json.loads(aggregate("--json", *arguments).stdout)["weights"]


def edit_config(folder, **changes):
    path = Path(folder, CONFIG)
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_stock_peft_loads_the_weighted_mean(trained):
    assert weights("a", "b/", "--rule", "mean", "--rows", "a=100", "--rows", "b=300") == {
        "a": 0.25,
        "b": 0.75,
    }
    loaded = PeftModel.from_pretrained(stock_model(trained / "llama"), "out")
    loaded.save_pretrained("again")
    a, b = load_file(f"a/{WEIGHTS}"), load_file(f"b/{WEIGHTS}")
    torch.testing.assert_close(load_file(f"again/{WEIGHTS}"), {key: a[key].lerp(b[key], 0.75) for key in a})


def test_without_a_probe_the_command_prints_only_json_and_never_imports_transformers():
    program = (
        "import atexit, sys; from trustfed.app import main; "
        "atexit.register(lambda: print('transformers' in sys.modules, file=sys.stderr)); main()"
    )
    arguments = ["aggregate", "--base", "base", *SITES, "--out", "out", "--probe", "none", "--json"]
    done = subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True, check=True
    )
    printed = json.loads(done.stdout)
    assert list(printed) == ["weights"] and list(printed["weights"]) == SITES
    assert sum(printed["weights"].values()) == pytest.approx(1)
    assert done.stderr.endswith("\nFalse\n"), "nothing may follow, such as a library's warnings at exit"


@pytest.mark.parametrize("probe", [["numbered.csv"], ["named.csv", "--labels", "Sport, arts,money"]])
def test_with_a_probe_the_default_rule_shuts_out_flipped_labels(probe):
    found = weights(*SITES, "flipper", "--probe", *probe)
    assert found["flipper"] < 0.02 and found["flipper"] == min(found.values())


def test_an_update_that_overflows_the_model_is_weighed_like_any_other():
    save_file({key: each + 9e5 for key, each in load_file(f"e/{WEIGHTS}").items()}, f"flipper/{WEIGHTS}")
    assert weights(*SITES, "flipper", "--probe", "numbered.csv")["flipper"] < 0.01


def test_fltrust_trains_on_the_probe():
    found = weights(*SITES, "flipper", "--rule", "fltrust", "--probe", "numbered.csv")
    assert found["flipper"] == 0 and min(found[site] for site in SITES) > 0


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda: edit_config("e", lora_alpha=32), "has lora_alpha = 32, and the base's has 8"),
        (lambda: edit_config("e", use_rslora=True), "has use_rslora = True"),
        (lambda: edit_config("e", base_model_name_or_path="other/model"), "base_model_name_or_path = 'other"),
        (lambda: Path("e", CONFIG).write_text("[1"), "is damaged"),
        (lambda: Path("e", CONFIG).unlink(), f"it has no {CONFIG}"),
        (lambda: Path("e", WEIGHTS).write_bytes(Path("e", WEIGHTS).read_bytes()[:-9]), "Cannot read"),
        (lambda: Path("e", WEIGHTS).rename("e/adapter_model.bin"), "Cannot read"),
        (lambda: save_file({"\x1b[2J": torch.ones(1)}, f"e/{WEIGHTS}"), "tensors are missing"),
        (lambda: Path("e/config.json").write_text('{"id2label": {"0": "y", "1": "x"}}'), "its labels are"),
    ],
)
def test_a_folder_that_does_not_match_is_left_out_and_named(spoil, said):
    Path("base/config.json").write_text('{"id2label": {"0": "x", "1": "y"}}')
    edit_config("a", base_model_name_or_path="/elsewhere/llama", lora_dropout=0.1)
    spoil()
    result = aggregate(*SITES, "--rule", "mean", "--json")
    assert json.loads(result.stdout)["weights"] == {"a": 0.25, "b": 0.25, "c": 0.25, "d": 0.25, "e": 0}
    assert said in result.stderr.splitlines()[-1] and "\x1b" not in result.stderr


def test_folders_of_one_name_are_told_apart():
    for site in "ab":
        shutil.copytree(site, f"in/{site}/adapter")
    Path("d").rename("lr=0.1")
    found = weights("in/a/adapter", "in/b/adapter", "clinic=c", "lr=0.1", "e", "--rule", "mean")
    assert list(found) == ["a/adapter", "b/adapter", "clinic", "lr=0.1", "e"]


def test_state_carries_the_rules_memory_and_a_new_name_is_pointed_out():
    options = ["--rule", "centered-clipping", "--state", "state"]
    first = weights(*SITES, *options)
    assert weights(*SITES, *options) != first == weights(*SITES, *options[:2])
    table = aggregate("a", "b", "renamed=c", *options).stdout.splitlines()
    assert ["no history" in line for line in table[1:4]] == [False, False, True]
    with pytest.raises(TrustFedError, match="state of the rule centered-clipping"):
        aggregate(*SITES, "--rule", "mean", "--state", "state")


@pytest.mark.parametrize(
    ("arguments", "out", "said"),
    [
        ("a b c", "out", "Add --probe FILE, or --probe none"),
        ("a b c --rule krum", "out", "Add --faulty N"),
        ("a b c --rule krum --faulty 1", "out", "needs 5 usable updates"),
        ("a b c --rule fltrust --probe none", "out", "Add --probe FILE"),
        ("a b c --rule mode", "out", "Unknown rule 'mode'"),
        ("a b c --probe named.csv", "out", "give them in order with --labels"),
        ("a b c --probe named.csv --labels x,y", "out", "has 3 classes"),
        ("a b c --probe short.csv", "out", "a probe needs 64"),
        ("a b --rule mean --rows a=3", "out", "one row count for each agent. That fails for 'b'"),
        ("a b --rule mean --rows a=1,000", "out", "Write NAME=N"),
        ("a b z --rule mean", "out", "'z' is not a folder"),
        ("a b link --rule mean", "out", "given twice"),
        ("x=a x=b --rule mean", "out", "Two updates are named 'x'"),
        ("a base --rule mean", "out", "is the base"),
        ("a b --rule mean", "base", "would write into the input"),
        ("a b --rule mean", "link", "would write into the input"),
        ("a b --rule mean", "b/result", "would write into the input"),
        ("a b --rule mean", "c", "is not an earlier result"),
        ("a b --rule mean", ".", "is not an earlier result"),
        ("a b --rule mean", "named.csv", "is not an earlier result"),
        ("a b --rule mean --state out/state", "out", "holds a secret"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(arguments, out, said):
    Path("link").symlink_to("a")
    Path("short.csv").write_text("text,label\nw1,0\nw11,1\n")
    before = contents()
    with pytest.raises(TrustFedError, match=said):
        aggregate(*arguments.split(), out=out)
    assert contents() == before and not Path("out").exists()
