"""Instruction tuning and plain language modelling (the paper's equations 4 and 5)."""

from collections.abc import Sequence
from typing import Any

import torch
from jinja2 import TemplateError
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModelForCausalLM, PreTrainedTokenizerBase

from trustfed_common.batches import Batch, Example
from trustfed_common.errors import TrustFedError
from trustfed_common.recipe import Recipe
from trustfed_common.rows import Row
from trustfed_common.tasks.base import Task

LOSS_SPREAD = 0.4
RELEVANCE_SPREAD = 0.07
GARBLING_SPREAD = 0.3
REVERSED_EVERY = 4

# For base models that have none. An export carries it, so the model is served as it was trained.
PLAIN_CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message['role'] | capitalize + ':\\n' + message['content'] }}"
    "{{ eos_token if message['role'] == 'assistant' else '\\n\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ 'Assistant:\\n' }}{% endif %}"
)


class CausalLm(Task):
    """The loss covers the response only, and logits are computed only there."""

    auto_class = AutoModelForCausalLM
    peft_type = "CAUSAL_LM"
    best_by = ("loss", -1)

    def __init__(self, recipe: Recipe, tokenizer: PreTrainedTokenizerBase) -> None:
        super().__init__(recipe, tokenizer)
        if tokenizer.eos_token is None:
            raise TrustFedError(f"{recipe.model.name} has no end-of-text token. Choose a generating model.")
        tokenizer.chat_template = tokenizer.chat_template or PLAIN_CHAT_TEMPLATE

    def encode(self, rows: Sequence[Row]) -> list[Example]:
        texts = [text for row in rows for text in self._render(row)]
        tokens = self.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
        return [self._truncate(*pair) for pair in zip(tokens[::2], tokens[1::2], strict=True)]

    def read_tokens(self, batch: Batch) -> Tensor:
        ends = batch.mask.sum(1, keepdim=True) - 1
        starts = ends - ends.new_tensor([[len(example.targets)] for example in batch.examples])
        positions = torch.arange(batch.tokens.shape[1], device=ends.device)
        return (positions >= starts) & (positions < ends)

    def logits(self, network: nn.Module, batch: Batch) -> Tensor:
        scored = self.read_tokens(batch)
        output_layer = network.get_output_embeddings()  # type: ignore[operator]
        with output_layer.register_forward_pre_hook(lambda _, inputs: inputs[0][scored][None]):
            # Padding comes last and attention looks back, so no mask is needed.
            logits: Tensor = network(input_ids=batch.tokens).logits
        return logits.squeeze(0)

    def probe_view(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Two classes: the right token, and all the others together."""
        losses = functional.cross_entropy(logits, targets, reduction="none").clamp_min(1e-6)
        return torch.stack([-losses, (-torch.expm1(-losses)).log()], 1), torch.zeros_like(targets)

    def decoys(self, probe: Sequence[Example]) -> list[list[Example]]:
        """Each response after another row's prompt, and some responses with their tokens in reverse."""
        prompts = [list(each.tokens[: -len(each.targets)]) for each in probe]
        responses = [list(each.targets) for each in probe]
        reversed_responses = [[*reversed(tokens), end] for *tokens, end in responses[::REVERSED_EVERY]]
        return [
            list(map(self._truncate, prompts[1:] + prompts[:1], responses, strict=True)),
            list(map(self._truncate, prompts[::REVERSED_EVERY], reversed_responses, strict=True)),
        ]

    def probe_scores(self, before: Tensor, shift: Tensor, targets: Tensor, decoy_falls: Tensor) -> Tensor:
        """Fit is the least of three tests, and there is no skew or aim.

        A site from another domain raises the loss more than poisoned responses do, so that test is lenient. Such a
        site does no better with the wrong prompt than with the right one, and makes garbled text no likelier.
        """
        fall = functional.cross_entropy(before, targets) - functional.cross_entropy(before + shift, targets)
        swapped, garbled = decoy_falls
        tests = [fall / LOSS_SPREAD, (fall - swapped) / RELEVANCE_SPREAD, -garbled / GARBLING_SPREAD]
        return functional.pad(torch.stack(tests).amin(0, keepdim=True), (0, 2))

    def predict(self, network: nn.Module, text: str, max_new_tokens: int) -> str:
        prompt = self._chat([("user", text)], add_generation_prompt=True)
        inputs = self.tokenizer(prompt, add_special_tokens=False, return_tensors="pt").to(network.device)
        generate: Any = network.generate
        tokens = generate(inputs["input_ids"], max_new_tokens=max_new_tokens, do_sample=False, use_cache=True)
        return str(self.tokenizer.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True))

    def _render(self, row: Row) -> tuple[str, str]:
        """The text that is given, and the text that is to be learned."""
        if not row.text and not row.history:
            return (
                self.tokenizer.bos_token or self.tokenizer.eos_token,
                row.response + self.tokenizer.eos_token,
            )
        turns = [*row.history, ("user", row.text)]
        prompt = self._chat(turns, add_generation_prompt=True)
        whole = self._chat([*turns, ("assistant", row.response)], add_generation_prompt=False)
        # Some templates open a turn that is to be generated differently from one that is past.
        return prompt, whole[len(prompt) :] if whole.startswith(
            prompt
        ) else row.response + self.tokenizer.eos_token

    def _chat(self, turns: Sequence[tuple[str, str]], *, add_generation_prompt: bool) -> str:
        messages = [{"role": role, "content": content} for role, content in turns]
        try:
            return str(
                self.tokenizer.apply_chat_template(
                    messages, tokenize=False, add_generation_prompt=add_generation_prompt
                )
            )
        except TemplateError as error:
            roles = ", ".join(role for role, _ in turns)
            raise TrustFedError(f"The model's chat template refuses a row with the turns {roles}.") from error

    def _truncate(self, prompt: list[int], response: list[int]) -> Example:
        """Each side may claim half of `max_length`. A long prompt loses its middle, a long response its end."""
        limit = self.recipe.training.max_length
        room = max(limit // 2, limit - len(response))
        if len(prompt) > room:
            prompt = prompt[: room // 2] + prompt[room // 2 - room :]
        response = response[: limit - len(prompt)]
        return Example(prompt + response, response)
