"""Progress that redraws in place, for terminals. rich takes care of NO_COLOR and encodings."""

import itertools
import time

from rich.columns import Columns
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from unilab.rl.logging.progress import Progress, format_number, printable

_MAX_WIDTH = 120
# The headline has some of these. The rest describe the runtime, and are left to TensorBoard.
_NOT_LISTED = (
    *("Train/iteration", "Train/mean_reward", "Perf/"),
    *("Train/ring_", "Train/rollouts_", "Train/replay_", "Train/behavior_"),
)


class LivePanel:
    """A bar, the headline figures and the metrics. `fixed_rate` redraws from a thread."""

    def __init__(self, progress: Progress, refresh_per_second: float, fixed_rate: bool) -> None:
        self._progress = progress
        self._next_draw = 0.0
        self._console = Console()
        self._live = Live(
            console=self._console,
            get_renderable=self._render,
            refresh_per_second=refresh_per_second,
            auto_refresh=fixed_rate,
        )
        self._live.start(refresh=True)

    def update(self) -> None:
        if not self._live.auto_refresh and time.monotonic() >= self._next_draw:
            self._next_draw = time.monotonic() + 1 / self._live.refresh_per_second
            self._live.refresh()

    def stop(self) -> None:
        self._live.stop()

    def _render(self) -> RenderableType:
        progress = self._progress
        facts = [Text.assemble((f"{label} ", "dim"), (v, "bold")) for label, v in progress.facts()]
        parts: list[RenderableType] = [self._bar(), Columns(facts, padding=(0, 3))]
        if progress.status:
            parts.append(Text(printable(progress.status), style="italic"))
        page = Table.grid()
        page.add_column(width=min(self._console.width, _MAX_WIDTH))
        page.add_row(Group(*parts, "", Columns(self._metric_tables(), padding=(1, 4))))
        return page

    def _bar(self) -> Table:
        progress = self._progress
        row = Table.grid(padding=(0, 2), expand=True)
        row.add_column(no_wrap=True)
        row.add_column(ratio=1)
        row.add_column(no_wrap=True)
        row.add_row(
            Text(printable(progress.title), style="bold cyan"),
            ProgressBar(total=progress.total, completed=progress.done),
            progress.count(),
        )
        return row

    def _metric_tables(self) -> list[Table]:
        """One small table for each group of tags."""
        scalars = dict(self._progress.scalars)  # Training goes on while this thread draws.
        tags = sorted(tag for tag in scalars if not tag.startswith(_NOT_LISTED))
        tables = []
        for group, members in itertools.groupby(tags, key=lambda tag: tag.partition("/")[0]):
            table = Table(box=None, pad_edge=False, header_style="cyan")
            table.add_column(Text(printable(group)), no_wrap=True)
            table.add_column(justify="right", min_width=9, no_wrap=True)
            for tag in members:
                table.add_row(Text(printable(tag.partition("/")[2])), format_number(scalars[tag]))
            tables.append(table)
        return tables
