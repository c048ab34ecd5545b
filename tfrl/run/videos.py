"""The videos that a run records while it trains."""

import sys
from pathlib import Path

from tfrl.acting.evaluation import Player
from tfrl.run.evaluator import Evaluator, choose_games


class Videos:
    """Each is of the first episode of an evaluation. A notebook shows the newest."""

    def __init__(self, run_folder: Path, evaluator: Evaluator, player: Player) -> None:
        self._folder = run_folder / "videos"
        self._evaluator = evaluator
        self._player = player
        self._display_id: str | None = None

    def has_any(self) -> bool:
        return any(self._folder.glob("step-*.mp4"))

    def record(self, steps: int, seed: int) -> None:
        path = self._folder / f"step-{steps:012d}.mp4"
        self._evaluator.evaluate(self._player, choose_games(1, 1, seed), path)
        if "ipykernel" in sys.modules:
            self._show(path)

    def _show(self, path: Path) -> None:
        from IPython.display import Video, display, update_display

        video = Video(str(path), embed=True)
        if self._display_id is not None:
            update_display(video, display_id=self._display_id)
        elif handle := display(video, display_id=True):
            self._display_id = handle.display_id
