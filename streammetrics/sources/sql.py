"""The result of a DuckDB query, read as if it were one file."""

import os
import re
import stat
import tempfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from typing import Any

from streammetrics.core import stores
from streammetrics.core.extras import needs_extra
from streammetrics.errors import InputError
from streammetrics.kernels.threads import get_num_threads
from streammetrics.sources.chunk import Task
from streammetrics.sources.columnar import read_batches
from streammetrics.sources.files import LogFile
from streammetrics.sources.folders import Folders
from streammetrics.sources.reading import FileReader, Headers, Step
from streammetrics.sources.request import Request

RESULT = LogFile("", "query", alias="the query")
_MEMORY, _MOST_THREADS = "600MB", 4  # Each thread needs a share of that memory.
_CELLS, _MOST_ROWS = 1 << 20, 1 << 17  # Of a batch.
_LIST_CELLS = 256  # What a list is reckoned to hold.
_TEXT = re.compile(r"""(?<=['"])[^'"]+(?=['"])""")  # What is in quotes, and between them.
_OWN_CLIENT = re.compile("httpfs|azure", re.I)
_KEYWORD = r"(?:secret|passw|pwd|token|key|sig|credential|connection_string)[\w-]*"
_SHORTEST_KEY = 8
_SECRETS = (
    re.compile(rf"(?={_KEYWORD}\s*(?:=|to)?\s*'+([^']+))", re.I),
    re.compile(rf"{_KEYWORD}\s*=\s*([^\s&;'\"]+)", re.I),
    re.compile(r"://([^\s'/]*:[^\s']+)@"),
)


def read_query(query: str, request: Request) -> Generator[Step, None, None]:
    yield from _Reader(RESULT, request, Headers(request)).results(query)


class _Reader(FileReader):
    def results(self, query: str) -> Iterator[Step]:
        with self.naming_errors():
            for task in _tasks(query, self.request):
                yield partial(self._run, task)


def _tasks(query: str, request: Request) -> Iterator[Task]:
    with _executed(query) as result:
        width = sum(_LIST_CELLS if "[" in str(kind) else 1 for kind in result.types)
        batches = result.to_arrow_reader(min(_MOST_ROWS, 1 + _CELLS // width))
        yield from read_batches(batches, request)


@contextmanager
def _executed(query: str) -> Iterator[Any]:
    """The last statement's result, which is computed as it is read."""
    with needs_extra("sql"):
        duckdb = import_module("duckdb")
    texts = _TEXT.findall(query)
    _refuse_pipes(texts)
    with ExitStack() as stack:
        settings = {
            "memory_limit": _MEMORY,
            "threads": min(get_num_threads(), _MOST_THREADS),
            "temp_directory": stack.enter_context(tempfile.TemporaryDirectory()),
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,  # A table's name would find our variables.
        }
        connection = stack.enter_context(duckdb.connect(config=settings))
        stack.enter_context(_explained(query, duckdb))
        connection.execute("set enable_progress_bar = false")
        statements, kinds = connection.extract_statements(query), duckdb.StatementType
        if not statements or statements[-1].type not in (kinds.SELECT, kinds.MULTI):
            raise InputError("it gives no rows", "end it with a SELECT")
        if not any(x.type == kinds.LOAD and _OWN_CLIENT.search(x.query) for x in statements):
            for client in dict.fromkeys(stores.clients_of(texts)):
                connection.register_filesystem(client)
        for statement in statements[:-1]:
            connection.execute(statement)
        yield connection.sql(statements[-1].query)  # `execute` would hold all of its rows.


def _refuse_pipes(paths: Iterable[str]) -> None:
    """DuckDB opens a file more than once, and so would lose the first rows of a pipe."""
    for path in paths:
        status = None if stores.is_url(path) else Folders().find(path)
        if status and (stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode)):
            raise InputError(f"{path} can be read only once", "write it to a file first")


@contextmanager
def _explained(query: str, duckdb: Any) -> Iterator[None]:
    """DuckDB's errors in one line, without the query's text or the credentials in it."""
    try:
        yield
    except (duckdb.Error, OSError, RuntimeError) as error:
        if str(error) == "Query interrupted":
            raise KeyboardInterrupt from None
        problem = re.split(r"\n\s*(?:LINE \d+:|At:\n)", str(error))[0]
        secrets = {x for pattern in _SECRETS for x in pattern.findall(f"{query}\n{problem}")}
        named = (x for name, x in os.environ.items() if re.search(_KEYWORD, name, re.I))
        secrets |= {x for x in named if len(x) >= _SHORTEST_KEY}
        for secret in sorted(secrets, key=len, reverse=True):
            problem = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", problem)
        raise InputError(" ".join(problem.split())) from None
