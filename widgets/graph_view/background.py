"""`Background`: slow work that a view needs for what it shows."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from ..activity import Activity
from ..desk import Desk


class _Wish(NamedTuple):
    key: Hashable
    label: str
    work: Callable[[], Any]


class Background(Activity):
    """Works out the last thing that was wanted, once, and then calls ``on_done``. It is in no other action's way."""

    def __init__(self, desk: Desk, on_done: Callable[[], None], *, if_cancelled: str) -> None:
        self._on_done = on_done
        self._wanted: _Wish | None = None
        self._started: Hashable = None
        self._done: tuple[Hashable, Any] = None, None
        super().__init__(desk, what_stays=lambda: if_cancelled)

    def want(self, key: Hashable, label: str, work: Callable[[], Any]) -> None:
        """Ask for the result that ``key`` stands for."""
        self._wanted = _Wish(key, label, work)
        self._draw()

    def want_nothing(self) -> None:
        """Withdraw the wish, and whatever its work has said."""
        self._wanted = None
        self._draw()

    def result(self, key: Hashable) -> Any:
        """Return the result for a key, or None while there is none."""
        done, result = self._done
        return result if done == key else None

    def _draw(self) -> None:
        super()._draw()
        with self.desk.turn_lock:
            wish = self._wanted
            if self.busy or self._started == (wish and wish.key):
                return
            self._started = wish and wish.key
            self.clear()
            if wish and self.result(wish.key) is None:
                self._start(wish.label, None, wish.work, lambda result: self._keep(wish.key, result))

    def _keep(self, key: Hashable, result: Any) -> None:
        self._done = key, result
        self._on_done()
