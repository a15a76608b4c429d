"""Rows for `causal-lm`: a prompt and its response, a chat, or plain text."""

import json
from collections.abc import Callable, Mapping
from itertools import chain

from trustfed_common.data.columns import BadRow, Cells, Header, SkipRow, as_text, column_key
from trustfed_common.data.formats.base import TEXT_NAMES, Claim, Context, RowFormat
from trustfed_common.data.source import DataSource
from trustfed_common.rows import Row

Turn = tuple[str, str]

_PROMPTS = (("instruction", "prompt"), ("question", "query", "problem"), ("input",))
_RESPONSES = (("response", "completion", "output"), ("answer", "reply", "solution"))
_CHATS = ("messages", "conversations", "conversation")
_PASSAGES = ("input", "context")
_SYSTEM = ("system", "system_prompt")
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot"), "assistant"),
}


class CausalLmFormat(RowFormat):
    """Prompt and response (Alpaca and Dolly too), chat messages (ShareGPT too), or plain text."""

    usual_names = (*chain(*_PROMPTS, *_RESPONSES, *TEXT_NAMES), *_CHATS, *_PASSAGES, *_SYSTEM)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        header, source = context.header, context.source
        self._read: Callable[[Cells], Row]
        self._passages: list[str] = []
        if header.among(_CHATS) and not (source.text_columns or source.response_column):
            self.columns = {"messages": (header.choose("text", [[name] for name in _CHATS]),)}
            self._read = self._chat
        elif source.response_column or header.among(chain(*_RESPONSES)) or self._has_prompt():
            self._find_pair()
            self._read = self._pair
        else:
            self.columns = {"text": context.text_columns(TEXT_NAMES)}
            self._read = self._plain
        if "text" not in self.columns and (system := header.among(_SYSTEM)):
            self.columns["system"] = tuple(system)

    def _has_prompt(self) -> bool:
        """Whether the text is plainly a prompt, which must not be learned as if it were plain text."""
        header = self.context.header
        names = self.context.source.text_columns or header.among(chain(*TEXT_NAMES[:1])) or header.besides(())
        return bool(Header(names).among(chain(*_PROMPTS)))

    def _find_pair(self) -> None:
        header, source = self.context.header, self.context.source
        named = source.response_column
        self._response = header.require(named) if named else header.choose("response", _RESPONSES)
        self._prompts = self.context.text_columns((*_PROMPTS, *TEXT_NAMES))
        if not source.text_columns:
            taken = Header((*self._prompts, self._response))
            self._passages = [name for name in _PASSAGES if not taken.among([name])]
        self.columns = {
            "prompt": (*self._prompts, *header.among(self._passages)),
            "response": (self._response,),
        }

    @staticmethod
    def claim(header: Header, source: DataSource) -> Claim:
        if source.response_column:
            return Claim.ASKED_FOR
        return Claim.CLEAR if header.among(chain(*_RESPONSES, _CHATS)) else Claim.POSSIBLE

    def row(self, cells: Cells) -> Row:
        return self._read(cells)

    def _plain(self, cells: Cells) -> Row:
        if not (text := cells.joined(self.columns["text"])):
            raise SkipRow("no text")
        return Row("", response=text)

    def _chat(self, cells: Cells) -> Row:
        (column,) = self.columns["messages"]
        return _last_exchange(cells, _turns(cells.value(column), column))

    def _pair(self, cells: Cells) -> Row:
        if isinstance(cells.value(self._response), list):
            columns = (*self._prompts, self._response)
            return _last_exchange(
                cells, [turn for name in columns for turn in _turns(cells.value(name), name)]
            )
        prompt = cells.joined(self._prompts)
        if prompt and (passage := cells.joined(name for name in self._passages if name in cells)):
            prompt += f"\n\n{passage}"
        return _last_exchange(cells, [("user", prompt), ("assistant", cells.text(self._response))])


def _last_exchange(cells: Cells, turns: list[Turn]) -> Row:
    """The last assistant turn with all that led to it."""
    while turns and turns[-1][0] != "assistant":
        turns.pop()
    if not turns or not turns[-1][1]:
        raise SkipRow("no response")
    if len(turns) < 2 or turns[-2][0] != "user" or not turns[-2][1]:
        raise SkipRow("no prompt")
    if turns[0][0] != "system" and (system := cells.joined(name for name in _SYSTEM if name in cells)):
        turns.insert(0, ("system", system))
    return Row(turns[-2][1], response=turns[-1][1], history=tuple(turns[:-2]))


def _turns(messages: object, column: str) -> list[Turn]:
    """A chat's turns. In a CSV file, the cell holds them as JSON."""
    fault = f'the column {column!r} must hold a JSON list of {{"role": ..., "content": ...}} messages.'
    if isinstance(messages, str):
        try:
            messages = json.loads(messages) if messages.strip() else None
        except ValueError, RecursionError:
            raise BadRow(fault) from None
    if messages is None:
        return []
    if not isinstance(messages, list | tuple) or not all(isinstance(turn, Mapping) for turn in messages):
        raise BadRow(fault)
    turns = []
    for message in map(Cells, messages):
        speaker, content = ("role", "content") if "role" in message else ("from", "value")
        if speaker not in message:
            raise BadRow(fault)
        role = _ROLES.get(column_key(message.text(speaker)))
        if role is None or ("tool_calls" in message and message.value("tool_calls")):
            raise SkipRow("a tool call or an unknown role")
        if content not in message:
            raise BadRow(fault)
        turns.append((role, _content(message.value(content), column)))
    return turns


def _content(content: object, column: str) -> str:
    """A message's text, which may come as a list of typed parts."""
    if not isinstance(content, list):
        return as_text(content, column)
    if not all(isinstance(part, Mapping) and part.get("text") is not None for part in content):
        raise SkipRow("a message that is not text")
    return "\n".join(as_text(part["text"], column) for part in content)
