"""Look at files and folders, on disk or in an object store, where a path is a URL."""

import errno
import os
import stat
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from streammetrics.core import stores
from streammetrics.core.stores import FOLDER, ObjectStatus, is_url
from streammetrics.sources.remote import in_background

Status = os.stat_result | ObjectStatus


def normal(path: str) -> str:
    """A source as a user gave it, in its usual spelling."""
    return stores.checked(path) if is_url(path) else str(Path(path).expanduser())


def absolute(path: str) -> str:
    return path if is_url(path) else os.path.abspath(path)


def real(path: str) -> str:
    return path if is_url(path) else os.path.realpath(path)


def join(folder: str, name: str) -> str:
    if is_url(folder):
        return f"{folder}/{name}"
    return name if folder == "." else os.path.join(folder, name)


def parts_of(path: str) -> tuple[str, ...]:
    """Its root, or its bucket, and each name below that."""
    if not is_url(path):
        return Path(path).parts
    scheme, _, bucket, *names = path.split("/")
    return (f"{scheme}//{bucket}", *names)


def from_parts(parts: Iterable[str]) -> str:
    listed = list(parts)
    return "/".join(listed) if listed and is_url(listed[0]) else str(Path(*listed))


def is_within(path: str, folder: str) -> bool:
    root = parts_of(folder)
    return parts_of(path)[: len(root)] == root


class Folders:
    """Stands in for `os`. A store is asked once for each folder, so one of these is one moment."""

    def __init__(self) -> None:
        self._listings: dict[str, Future[dict[str, ObjectStatus]]] = {}
        self._asked: dict[str, Future[ObjectStatus]] = {}

    def list_ahead(self, folders: Iterable[str]) -> None:
        """Begin to list those that are in a store."""
        for folder in folders:
            if is_url(folder) and folder not in self._listings:
                self._listings[folder] = in_background(stores.list_folder, folder)

    def stat_ahead(self, paths: Iterable[str]) -> None:
        """Begin to ask about those that are in a store, unless their folder is being listed."""
        for path in filter(is_url, paths):
            if path not in self._asked and path.rpartition("/")[0] not in self._listings:
                self._asked[path] = in_background(stores.status_of, path)

    @property
    def has_asked_a_store(self) -> bool:
        return bool(self._listings or self._asked)

    def cancel(self) -> None:
        """Drop the requests that have not begun."""
        self._listings = {k: x for k, x in self._listings.items() if not x.cancel()}
        self._asked = {k: x for k, x in self._asked.items() if not x.cancel()}

    def _listing(self, url: str) -> dict[str, ObjectStatus]:
        self.list_ahead([url])
        return self._listings[url].result()

    def scandir(self, folder: str) -> dict[str, bool]:
        """Each name in a folder, and whether it is a link."""
        if is_url(folder):
            return dict.fromkeys(self._listing(folder), False)
        return {entry.name: entry.is_symlink() for entry in os.scandir(folder)}

    def listdir(self, folder: str) -> list[str]:
        if not is_url(folder):
            return os.listdir(folder)
        return list(self._listing(folder)) if self.isdir(folder) else []

    def stat(self, path: str) -> Status:
        if not is_url(path):
            return os.stat(path)
        if status := self._of_object(path):
            return status
        raise FileNotFoundError(errno.ENOENT, "no such object", path)

    def _of_object(self, url: str) -> ObjectStatus | None:
        below = url
        while is_url(above := below.rpartition("/")[0]):
            if above in self._listings:
                with suppress(PermissionError):  # An object may be readable where no folder is.
                    status = self._listing(above).get(below[len(above) + 1 :])
                    if below == url or status != FOLDER:
                        return status if below == url else None
                break
            below = above
        if url not in self._asked:
            self._asked[url] = in_background(stores.status_of, url)
        try:
            status = self._asked[url].result()
        except PermissionError:  # A policy may allow just the keys within a folder.
            return FOLDER if self._listing(url) else None
        if status != FOLDER and not status.st_size:  # It may only mark a folder.
            with suppress(PermissionError):
                return FOLDER if self._listing(url) else status
        return status

    def find(self, path: str) -> Status | None:
        """None where there is nothing. A store's other failures are no proof of that."""
        with suppress(*([FileNotFoundError] if is_url(path) else [OSError, ValueError])):
            return self.stat(path)
        return None

    def isdir(self, path: str) -> bool:
        return bool((status := self.find(path)) and stat.S_ISDIR(status.st_mode))
