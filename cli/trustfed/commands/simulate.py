"""`trustfed simulate`."""

from pathlib import Path
from typing import Annotated

import typer

from trustfed_common.console import option_group
from trustfed_common.hardware import Hardware
from trustfed_common.logs import printable
from trustfed_common.option_groups import hardware_options
from trustfed_lab import options
from trustfed_lab.experiment import Experiment
from trustfed_lab.options import option
from trustfed_lab.presets import PRESETS
from trustfed_lab.request import parse_request
from trustfed_server.rules import RULES

app = typer.Typer()
Text = str | None
USUAL = Experiment()


@app.command()
@option_group("hardware", hardware_options)
def simulate(
    context: typer.Context,
    hardware: Hardware,
    out: Annotated[Path, option("DIR", "Where results go. A grid resumes from what is there.")],
    preset: Annotated[Text, option("NAME", f"Start from one of {', '.join(PRESETS)}.")] = None,
    model: Annotated[Text, option("NAME", "A hub name or a folder.", USUAL.model)] = None,
    data: Annotated[Text, option("PATH", "The agents' rows: a file, a folder or a hub name.")] = None,
    eval: Annotated[Text, option("PATH", "The server's rows, for the probe and for evaluation.")] = None,
    rule: Annotated[Text, option("NAME", f"{', '.join(RULES)}, oracle, or module:Class.", USUAL.rule)] = None,
    attack: Annotated[Text, option("NAME", options.ATTACK_HELP, USUAL.attack)] = None,
    agents: Annotated[Text, option("N", "Agents, attackers included.", USUAL.agents)] = None,
    attackers: Annotated[Text, option("N", "How many of them attack.", USUAL.attackers)] = None,
    faulty: Annotated[Text, option("N", "The attacker count for rules that need one.", "--attackers")] = None,
    alpha: Annotated[Text, option("X", "Dirichlet concentration of the split, or iid.", USUAL.alpha)] = None,
    rounds: Annotated[Text, option("N", "Rounds.", USUAL.rounds)] = None,
    algorithm: Annotated[Text, option("NAME", "fedavg, or fedsgd: one plain step.", USUAL.algorithm)] = None,
    local_steps: Annotated[Text, option("N", "Steps in a round.", USUAL.local_steps)] = None,
    local_epochs: Annotated[Text, option("N", "Epochs in a round, in place of steps.")] = None,
    batch_size: Annotated[Text, option("N", "Rows in a step.", USUAL.batch_size)] = None,
    max_length: Annotated[Text, option("N", "Tokens in a row.", USUAL.max_length)] = None,
    lr: Annotated[Text, option("X", "Learning rate.", USUAL.training().learning_rate)] = None,
    rank: Annotated[Text, option("N", "LoRA rank.", USUAL.rank)] = None,
    lora_alpha: Annotated[Text, option("N", "LoRA alpha.", USUAL.lora_alpha)] = None,
    seed: Annotated[Text, option("N", "Decides the split, the batches and all else.", USUAL.seed)] = None,
    probe: Annotated[Text, option("NAME", "held-out, or none to give the rule no data.", USUAL.probe)] = None,
    encoding: Annotated[Text, option("NAME", "The wire format: fp32, bf16 or int8.", USUAL.encoding)] = None,
    eval_rows: Annotated[Text, option("N", "Rows to evaluate the last rounds on.", USUAL.eval_rows)] = None,
    measures: Annotated[Text, option("NAME", "all, or final: only the last rounds'.", USUAL.measures)] = None,
    odd_site: Annotated[Text, option("NAME", "Make agent-0 one-class, tiny, noisy or late.")] = None,
    attack_from: options.AttackFrom = None,
    attack_on: options.AttackOn = None,
    attack_off: options.AttackOff = None,
    attack_bound: options.AttackBound = None,
    attack_noise: options.AttackNoise = None,
    attack_rows: options.AttackRows = None,
    trigger: options.Trigger = None,
    target: options.Target = None,
    task: Annotated[Text, option("NAME", "classification or causal-lm.", "by the columns")] = None,
    labels: Annotated[Text, option("A,B", "The labels, in order.", "from the data")] = None,
    rows: Annotated[Text, option("N", "Keep this many rows of --data, at random.")] = None,
    split: Annotated[Text, option("NAME", "The split of --data.")] = None,
    eval_split: Annotated[Text, option("NAME", "The split of --eval or, without it, of --data.")] = None,
    text_column: Annotated[list[str] | None, option("NAME", "The text or prompt. Repeat it to join.")] = None,
    label_column: Annotated[Text, option("NAME", "The label.")] = None,
    response_column: Annotated[Text, option("NAME", "The response.")] = None,
    group_column: Annotated[Text, option("NAME", "The column that the split follows.", "the label")] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Runs at a time.", show_default="cores")] = None,
    ray: Annotated[Text, option("ADDRESS", "Run on a Ray cluster. `local` starts one.")] = None,
) -> None:
    """Run a federation with attackers, on one machine and with no network. Comma lists make a grid."""
    typed = {key: value for key, value in context.params.items() if isinstance(value, str)}
    request = parse_request(typed | ({"text_column": ",".join(text_column)} if text_column else {}))

    from trustfed_lab.corpus import read_corpus
    from trustfed_lab.study import check_names, run_study

    check_names(request.experiments)
    corpus = read_corpus(request.training, request.held_out, request.task, request.labels)
    for note in corpus.notes:
        typer.echo(note, err=True)
    run_study(request.experiments, corpus, out, _say, hardware=hardware, workers=workers, ray=ray)
    _say(f"The results are in {out}. `trustfed report` makes a page of them.")


def _say(text: str) -> None:
    typer.echo("\n".join(map(printable, text.splitlines())))
