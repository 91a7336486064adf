"""A run that writes one JSON line for each item, can be shared among ranks, and continues after an interruption."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from ..errors import InputError
from ..process import rank_and_ranks
from .records import CONFIG_FILE, Record, json_lines, read_records, require_same_config, save_config, write_atomically


class Journal:
    """The file `path`, which gets one record for each of `keys`.

    Every rank opens it, works on `pending()`, appends as it goes, and calls `finish()`. Ranks share only the folder:
    there is no process group, so none waits for another, and a run may continue with another number of ranks.
    """

    def __init__(
        self,
        path: str | Path,
        config: Mapping[str, Any],
        keys: Sequence[str],
        key_of: Callable[[Record], str],
        ignore: Iterable[str] = (),
    ) -> None:
        """`config` is flat and holds no secret. It must equal the folder's, apart from the settings in `ignore`."""
        self.path, self.config, self.keys, self.key_of, self.ignore = Path(path), config, keys, key_of, set(ignore)
        folder = self.path.parent
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self.lock = FileLock(folder / ".lock")
            with self.lock:
                if not require_same_config(folder, config, self.ignore) and self.path.exists():
                    raise InputError(f"{self.path} exists, with no {CONFIG_FILE} beside it; choose another output_dir")
        except OSError as error:
            raise InputError(f"cannot write to {folder}: {error}; choose another output_dir") from error
        self._claimed = False

    def pending(self) -> list[int]:
        """The indices of this rank's keys that have no record. Records with an `error` are dropped, to be retried."""
        rank, ranks = rank_and_ranks()
        share = range(rank, len(self.keys), ranks)
        with self.lock:
            records, own = self._read(), {self.keys[index] for index in share}
            kept = {key: record for key, record in records.items() if not (key in own and record.get("error"))}
            if self.path.exists():
                write_atomically(self.path, json_lines(kept.values()))
        return [index for index in share if self.keys[index] not in kept]

    def append(self, record: Record) -> None:
        with self.lock:
            # Claimed only now, so that a run which fails before its first record leaves the folder free.
            if not (self._claimed or require_same_config(self.path.parent, self.config, self.ignore)):
                save_config(self.path.parent, self.config)
            self._claimed = True
            with self.path.open("a", encoding="utf-8") as file:
                file.write(json_lines([record]))

    def finish(self) -> list[Record] | None:
        """All records, with the file put in the order of `keys`; None while another rank is still at work.

        Hold `lock` from this call until what is made from the records is written.
        """
        with self.lock:
            records = self._read()
            if not records.keys() >= set(self.keys):
                return None
            ordered = [records.pop(key) for key in self.keys]
            write_atomically(self.path, json_lines([*ordered, *records.values()]))
        return ordered

    def _read(self) -> dict[str, Record]:
        return {self.key_of(record): record for record in read_records(self.path)}
