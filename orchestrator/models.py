"""A trained model: plain arrays and a JSON card, with no pickle."""

import io
import json
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orchestrator import FORMAT
from orchestrator.errors import InputError
from orchestrator.host.files import write_atomically
lazy from orchestrator.store.documents import ModelDocument


@dataclass(frozen=True)
class Model:
    """What a campaign's `train` returns. `metrics` and `card` hold JSON values."""

    name: str
    summary: str
    """One line on what was learnt, with the held-out score."""
    metrics: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    card: dict[str, Any] = field(default_factory=dict)
    """What it is and what it was trained on. hexworks adds the campaign's provenance."""

    def packed(self) -> bytes:
        """The arrays as an .npz file."""
        file = io.BytesIO()
        np.savez_compressed(file, allow_pickle=False, **self.arrays)
        return file.getvalue()

    def save(self, folder: Path) -> None:
        """Write NAME.npz and NAME.json."""
        card = {
            "format": FORMAT,
            "name": self.name,
            "summary": self.summary,
            "card": self.card,
            "metrics": self.metrics,
        }
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / f"{self.name}.npz", self.packed())
        write_atomically(folder / f"{self.name}.json", json.dumps(card, indent=1).encode() + b"\n")

    @classmethod
    def load(cls, path: Path) -> Model:
        """Read what `save` wrote, given either file."""
        try:
            card = json.loads(path.with_suffix(".json").read_text())
            if card.pop("format") > FORMAT:
                raise ValueError("it comes from a newer hexworks")
            return cls(**card, arrays=dict(np.load(path.with_suffix(".npz"))))
        except (OSError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
            raise InputError(f"{path} is not a model that this hexworks can read: {error}") from None

    @classmethod
    def from_document(cls, document: ModelDocument) -> Model:
        """From the `models` collection."""
        arrays = dict(np.load(io.BytesIO(document["arrays"])))
        return cls(document["name"], document["summary"], document["metrics"], arrays, document["card"])
