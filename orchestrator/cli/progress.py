"""The progress display of the commands that wait."""

import sys
import time

lazy from rich.console import Console, Group
lazy from rich.live import Live
lazy from rich.progress_bar import ProgressBar
lazy from rich.text import Text

lazy from orchestrator.host.workspace import Workspace
lazy from orchestrator.results import status
lazy from orchestrator.store import Store


class Progress:
    """Call it often. It shows a live bar on a terminal, and an occasional line in a log."""

    def __init__(self, workspace: Workspace, store: Store, name: str | None) -> None:
        self.store, self.name, self.due, self.shown = store, name, 0.0, ""
        self.workspace, self.live = workspace, None
        if sys.stderr.isatty():
            self.live = Live(console=Console(stderr=True), auto_refresh=False, transient=True)

    def __enter__(self) -> Progress:
        if self.live:
            self.live.start()
        return self

    def __exit__(self, *_error: object) -> None:
        if self.live:
            self.live.stop()

    def __call__(self) -> None:
        if (started := time.monotonic()) < self.due:
            return
        rows = [row for row in status.describe_all(self.workspace, self.store, self.name) if row["state"] == "running"]
        lines = ["; ".join([status.headline(row), *row["waiting_for"]]) for row in rows]
        if self.live:
            bars = [
                ProgressBar(row["jobs"]["total"] or None, row["jobs"]["done"] + row["jobs"]["failed"]) for row in rows
            ]
            self.live.update(Group(*map(Text, lines), *bars), refresh=True)
        elif lines and self.shown != (text := "\n".join(lines)):
            self.shown = text
            print(text, file=sys.stderr, flush=True)
        # Counting a huge campaign takes a while, and must not slow it down.
        self.due = started + max(1 if self.live else 15, 50 * (time.monotonic() - started))
