"""Writing files so that the place holds all the old ones or all the new, however the process ends."""

from __future__ import annotations

import contextlib
import itertools
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path

from workbench import jobs
from workbench.errors import InputError
from workbench.logs import ignoring
from workbench.saving.journal import HiddenFiles, clear_killed_saves, stamp_of
from workbench.saving.locks import locked
from workbench.saving.open_files import free_for_replacing
from workbench.saving.rule import Output, check_outputs, own_files

_FOLDER_LOCK = ".workbench.lock"
_PATIENCE_SECONDS = 120


class Transaction:
    """The files of one save. They are written under hidden names, and renamed when all are complete.

    Attributes:
        outputs: The files that it may write, which are all in one folder.
        renames: Each scratch file so far, with its target.
    """

    def __init__(self, outputs: Sequence[Output]) -> None:
        self.outputs = outputs
        self.renames: list[tuple[Path, Path]] = []
        self._hidden = HiddenFiles(outputs[0].path.parent)
        self._numbers = itertools.count()
        self._is_unfinished = False

    def scratch_for(self, path: Path) -> Path:
        """Return an empty file that will become ``path``."""
        scratch = self.spare_file()
        self.renames.append((scratch, path))
        return scratch

    def spare_file(self) -> Path:
        """Return an empty file that lasts until the save ends."""
        scratch = self._hidden.scratch(next(self._numbers))
        scratch.touch()
        return scratch

    def add_pair(self, main: Path, side: Path, content: Path, write_main: Callable[[Path, str], None]) -> None:
        """Add a file that names a side file, so that other programs too never find one without its partner.

        Args:
            main: The file that names the other.
            side: The side file.
            content: A `spare_file` with the side file's content.
            write_main: Writes the main file to a path, given the name to call the side file by.
        """
        if side.exists():
            # While the side file is replaced, the main file names a copy. ONNX would refuse a link.
            copy = shutil.copyfile(content, self.spare_file())
            write_main(self.scratch_for(main), copy.name)
        self.renames.append((content, side))
        write_main(self.scratch_for(main), side.name)

    @contextlib.contextmanager
    def running(self, *, overwrite: bool) -> Iterator[None]:
        """Check the outputs, run the block, and put its files in their places if it succeeds."""
        with _folder_made(self._hidden.folder), contextlib.ExitStack() as leaving:
            with self._turn_in_folder():
                check_outputs(self.outputs, overwrite=overwrite)
                stamps = self._stamps()
                leaving.enter_context(locked(self._hidden.lock))
            leaving.callback(self._clear_up)
            yield
            with self._turn_in_folder():
                if self._stamps() != stamps:
                    check_outputs(self.outputs, overwrite=overwrite)
                jobs.stop_if_cancelled()
                self._commit()

    @contextlib.contextmanager
    def _turn_in_folder(self) -> Iterator[None]:
        with locked(self._hidden.folder / _FOLDER_LOCK, patience=_PATIENCE_SECONDS):
            clear_killed_saves(self._hidden.folder, sparing=self._hidden)
            yield

    def _stamps(self) -> list[object]:
        return [stamp_of(output.path) for output in self.outputs]

    def _commit(self) -> None:
        for scratch, path in self.renames:
            free_for_replacing(path)
            with ignoring(OSError, outcome=f"{path} gets the default permissions, and not those of the old file."):
                if path.exists():
                    shutil.copymode(path, scratch)
        if len(self.renames) == 1:
            scratch, path = self.renames[0]
            scratch.replace(path)
        elif self.renames:
            self._rename_all()
        own = own_files()
        if own:
            for _, path in self.renames:
                own.add(path)

    def _rename_all(self) -> None:
        first_scratch, _ = self.renames[0]
        self._is_unfinished = True
        try:
            self._hidden.record(self.renames)
            self._hidden.finish()
        except BaseException as error:
            is_refused_outright = isinstance(error, OSError) and first_scratch.exists()
            if not is_refused_outright:  # Ctrl-C has to wait for the other renames
                self._hidden.finish()
            self._is_unfinished = False
            raise
        self._is_unfinished = False

    def _clear_up(self) -> None:
        if self._is_unfinished:  # the next reader or writer needs the journal
            return
        with ignoring(OSError, outcome="The hidden files of this save are left for the next one to remove."):
            self._hidden.remove()


@contextlib.contextmanager
def _folder_made(folder: Path) -> Iterator[None]:
    """Make a folder. If the block fails, remove the levels that are new and still empty."""
    new = list(itertools.takewhile(lambda level: stamp_of(level) is None, (folder, *folder.parents)))
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    except BaseException:
        with ignoring(OSError, outcome=f"{folder} stays, since another save has begun to use it."):
            for level in new:
                level.rmdir()
        raise


_current: ContextVar[Transaction | None] = ContextVar("transaction", default=None)


@contextlib.contextmanager
def saving(outputs: Sequence[Output], *, overwrite: bool) -> Iterator[Transaction]:
    """Write some files of one folder, all or none. Raises InputError if one must not, or can't, be written.

    Inside a save that has listed the same files, this becomes a part of that save, which has checked them.
    """
    outer = _current.get()
    is_part = outer is not None and {item.path for item in outputs} <= {item.path for item in outer.outputs}
    with write_errors(outputs[0].path):
        if outer and is_part:
            earlier = len(outer.renames)
            try:
                yield outer
            except BaseException:
                del outer.renames[earlier:]
                raise
        else:
            transaction = Transaction(outputs)
            token = _current.set(transaction)
            try:
                with transaction.running(overwrite=overwrite):
                    yield transaction
            finally:
                _current.reset(token)


@contextlib.contextmanager
def replacing(output: Output, *, overwrite: bool) -> Iterator[Path]:
    """Yield a scratch path, which replaces one file if the block succeeds."""
    with saving([output], overwrite=overwrite) as transaction:
        yield transaction.scratch_for(output.path)


@contextlib.contextmanager
def write_errors(path: Path) -> Iterator[None]:
    """Turn the system's errors into one that names the file."""
    try:
        yield
    except OSError as error:
        is_below_file = isinstance(error, FileExistsError | NotADirectoryError)
        blocker = next((folder for folder in path.parents if is_below_file and folder.is_file()), None)
        reason = f"{blocker} is a file" if blocker else error.strerror or error
        raise InputError(f"Can't write {path}: {reason}.", code="write-failed") from error
