"""The agent's state folder: its credential, what it remembers, and its place in its own rows."""

from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError

from trustfed_agent.options import AgentOptions
from trustfed_common.data.source import DataSource
from trustfed_common.errors import TrustFedError
from trustfed_common.files import anchored, private_folder, write_atomically
from trustfed_common.recipe import Settings


class Saved(Settings):
    format: Literal[1] = 1


class Credential(Saved):
    """`token_hash` recognises the token that bought it. `name` is empty until the server confirms it."""

    secret: str = Field(repr=False)
    authority: str
    tls_name: str
    token_hash: str
    name: str = ""


class Choices(Saved):
    data: DataSource | None = None
    holdout: str | None = None
    model: Path | None = None


class Place(Saved):
    """The rows drawn before and after the last round that was trained."""

    round: int = 0
    start: int = 0
    end: int = 0


class Home:
    def __init__(self, folder: Path) -> None:
        self.folder = private_folder(folder.expanduser())
        self.adapter = self.folder / "adapter"

    def read[Kind: Saved](self, name: str, kind: type[Kind]) -> Kind | None:
        path = self.folder / f"{name}.json"
        try:
            return kind.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError:
            raise TrustFedError(
                f"{path} is damaged, or from a newer TrustFed. Restore it or upgrade."
            ) from None

    def write(self, name: str, saved: Saved) -> None:
        write_atomically(self.folder / f"{name}.json", saved.model_dump_json(indent=2).encode())

    def forget(self, name: str) -> None:
        (self.folder / f"{name}.json").unlink(missing_ok=True)

    def recall(self, options: AgentOptions) -> AgentOptions:
        """Fill in what `options` leaves out from the last start."""
        earlier = self.read("choices", Choices) or Choices()
        remembered = {
            key: getattr(options, key) or getattr(earlier, key) for key in ("data", "holdout", "model")
        }
        return options.model_copy(update=remembered)

    def remember(self, options: AgentOptions) -> None:
        data = options.data and options.data.model_copy(update={"path": anchored(options.data.path)})
        holdout = options.holdout and anchored(options.holdout)
        self.write(
            "choices", Choices(data=data, holdout=holdout, model=options.model and options.model.absolute())
        )

    def position(self, round_number: int) -> int:
        """How many rows were drawn before a round. A round that is offered again gets the same rows."""
        place = self.read("place", Place) or Place()
        return place.start if place.round == round_number else place.end
