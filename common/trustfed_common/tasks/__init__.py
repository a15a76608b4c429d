"""The tasks, by name."""

from typing import TYPE_CHECKING

from trustfed_common.plugins import load_class
from trustfed_common.recipe import Recipe

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from trustfed_common.tasks.base import Task

TASKS = {
    "classification": "trustfed_common.tasks.classification:Classification",
    "causal-lm": "trustfed_common.tasks.causal_lm:CausalLm",
}


def make_task(recipe: Recipe, tokenizer: PreTrainedTokenizerBase) -> Task:
    from trustfed_common.tasks.base import Task

    task: type[Task] = load_class(recipe.model.task, TASKS, Task)
    return task(recipe, tokenizer)
