"""Objects in S3, Google Cloud Storage and Azure, through fsspec.

No error here quotes a client's own message, since those may hold keys and signed addresses.
"""

import errno
import hashlib
import os
import re
import stat
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import cache, lru_cache
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple, TypeGuard

from streammetrics.core.extras import needs_extra

MOST_REQUESTS = 48  # At once.
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs"}
_EXTRAS |= dict.fromkeys(("abfs", "abfss", "az"), "azure")
_PACKAGES = {"s3": "s3fs", "gcs": "gcsfs", "azure": "adlfs"}
_URL = re.compile(r"([a-zA-Z][a-zA-Z\d+]+)://([^/]*)(.*)", re.S)
_BUCKET = re.compile(r"[\w.-]+(@\w+\.(dfs|blob)\.[a-z.]+)?")
_QUERY = re.compile(r"\?[\w-]+=")
_VARIABLES = ("AWS_", "AZURE_", "GOOGLE_", "STORAGE_EMULATOR_")
_TRIES, _PAUSE_SECONDS = 4, 0.1
_DENIED = re.compile(r"^Forbidden|ClientAuthentication|Authorization|Credentials|\b40[13]$")
_UNREACHABLE = re.compile(r"Connect|Timeout|HTTPClient|Payload|Incomplete|Stream|ServiceRe[qs]")


class ObjectStatus(NamedTuple):
    """Like what `os.stat` gives. An object's number stands for its `version`, or ETag."""

    st_mode: int
    st_size: int = 0
    st_mtime_ns: int = 0
    version: str = ""

    @property
    def st_ino(self) -> int:
        return int.from_bytes(hashlib.sha256(self.version.encode()).digest()[:7])


FOLDER = ObjectStatus(stat.S_IFDIR)


def is_url(path: object) -> TypeGuard[str]:
    return isinstance(path, str) and "://" in path and bool(_URL.match(path))


def checked(url: str) -> str:
    """The address in its usual spelling. A refusal does not repeat it, since it may be secret."""
    scheme, bucket, key = _parts(url)
    if scheme not in _EXTRAS:
        raise ValueError(f"{scheme}:// is not supported; give a path, or s3://, gs:// or abfs://")
    if not _BUCKET.fullmatch(bucket) or _QUERY.search(key):
        raise ValueError(
            f"write an address as {scheme}://bucket/key, with no password, port or query; "
            "credentials and endpoints come from the environment"
        )
    return f"{scheme}://{bucket}{key.rstrip('/')}"


def checked_target(url: str) -> str:
    if not _parts(checked(url))[2] or url.endswith("/"):
        raise ValueError(f"{checked(url)} is a folder; give the address of an object to save to")
    return checked(url)


def _parts(url: str) -> tuple[str, str, str]:
    found = _URL.match(url)
    assert found
    return found[1].lower(), found[2], found[3]


def _client(url: str) -> tuple[Any, str, str]:
    """The file system, its kind, and the path in it."""
    scheme, bucket, key = _parts(url)
    kind, (bucket, _, host) = _EXTRAS[scheme], bucket.partition("@")
    with needs_extra(kind):
        package = import_module(_PACKAGES[kind])
    # A client keeps the credentials that it found first, so other ones need a new client.
    variables = [(name, os.environ[name]) for name in os.environ if name.startswith(_VARIABLES)]
    given = repr((os.getpid(), variables, import_module("fsspec").config.conf))
    with _lock(os.getpid()), _explained(url, "its client cannot be set up; check the account"):
        client = _connect(package, host, given)
    if host and kind == "azure" and client.service_client.account_name != host.partition(".")[0]:
        raise ValueError(f"{url} is in another account than Azure's connection string names")
    return client, kind, bucket + key


@cache
def _lock(process: int) -> threading.Lock:
    return threading.Lock()


@lru_cache(8)
def _connect(package: ModuleType, host: str, given: str) -> Any:
    options: dict[str, Any] = {"use_listings_cache": False, "skip_instance_cache": True}
    if package.__name__ == "gcsfs":
        return package.GCSFileSystem(**options)
    if package.__name__ == "adlfs":
        if host:
            options["account_name"] = host.partition(".")[0]
            options["account_host"] = host.replace(".dfs.", ".blob.")
        return package.AzureBlobFileSystem(**options)
    configured = import_module("fsspec").config.conf.get("s3", {}).get("config_kwargs", {})
    pool = {"max_pool_connections": MOST_REQUESTS}
    return package.S3FileSystem(config_kwargs=pool | configured, **options)


def clients_of(texts: Iterable[str]) -> list[Any]:
    """The file systems for those texts that are addresses in a store whose extra is there."""
    clients = []
    for scheme, bucket, _ in map(_parts, filter(is_url, texts)):
        if scheme in _EXTRAS and _BUCKET.fullmatch(bucket):
            with suppress(ModuleNotFoundError):
                clients.append(_client(f"{scheme}://{bucket}")[0])
    return clients


@contextmanager
def _explained(url: str, otherwise: str = "the store refused the request") -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise _failure(url, error, otherwise) from None


def _failure(url: str, error: Exception, otherwise: str) -> OSError:
    reply = getattr(error.__cause__, "response", None)
    code = reply.get("Error", {}).get("Code") if isinstance(reply, dict) else None
    code = code or getattr(error, "status_code", None) or getattr(error, "code", None)
    kind = " ".join(re.findall(r"\w+", f"{type(error).__name__} {code or ''}")[:2])
    if isinstance(error, FileNotFoundError) or code == 404:
        return OSError(errno.ENOENT, "no such object", url)
    if code in ("PreconditionFailed", "412", "InvalidRange", 416):
        return _replaced(url)
    if isinstance(error, PermissionError) or _DENIED.search(kind) or _DENIED.match(str(error)):
        advice = "check the credentials, and what they may do"
        return OSError(errno.EACCES, f"access is denied ({code or kind}); {advice}", url)
    if _UNREACHABLE.search(kind):
        return OSError(errno.ECONNRESET, f"the connection to the store failed ({kind})", url)
    return OSError(errno.EIO, f"{otherwise} ({kind})", url)


def _replaced(url: str) -> OSError:
    """A `FileNotFoundError`, since the version that was asked for is gone."""
    return OSError(errno.ENOENT, "it was replaced or deleted while it was read; run again", url)


def _status(details: Mapping[str, Any]) -> ObjectStatus:
    if details["type"] != "file":
        return FOLDER
    version = details.get("ETag") or details.get("generation") or details["etag"]
    written = details.get("LastModified") or details.get("mtime") or details["last_modified"]
    seconds = int(written.timestamp())  # A listing may give fractions that a header does not.
    return ObjectStatus(stat.S_IFREG, details["size"], seconds * 10**9, str(version))


def status_of(url: str) -> ObjectStatus:
    client, _, path = _client(url)
    with _explained(url):
        return _status(client.info(path))


def list_folder(url: str) -> dict[str, ObjectStatus]:
    """What is directly in a folder, by name. Empty objects that only mark folders are left out."""
    client, kind, path = _client(url)
    with _explained(url):
        listed = _listed(client, kind, path)
    if ("", FOLDER) in listed:
        raise ValueError(f"some keys start with {url}//, which names no folder; rename them")
    found = {name: status for name, status in listed if name and status == FOLDER}
    for name, status in listed:
        if name and found.setdefault(name, status) != status and status.st_size:
            raise ValueError(f"{url}/{name} is both an object and a folder; rename one")
    return found


def _listed(client: Any, kind: str, path: str) -> list[tuple[str, ObjectStatus]]:
    """Keys that start with path// are a folder without a name."""
    if kind == "azure":
        return [*import_module("fsspec.asyn").sync(client.loop, _blobs, client, path)]
    listed = [(x["name"][len(path) + 1 :], _status(x)) for x in client.ls(path, detail=True)]
    if kind == "gcs" and ("", FOLDER) in listed:  # gcsfs lists the folder's marker so too.
        try:
            client.ls(path, prefix="/")
        except FileNotFoundError:
            return [x for x in listed if x[0]]
    return listed


async def _blobs(client: Any, path: str) -> list[tuple[str, ObjectStatus]]:
    """`ls` of adlfs leaves out keys with //, and all the keys in a folder that has a marker."""
    (container, prefix), listed = f"{path}/".split("/", 1), []
    async with client.service_client.get_container_client(container) as blobs:
        async for blob in blobs.walk_blobs(name_starts_with=prefix):
            name = blob.name[len(prefix) :]
            if name.endswith("/"):
                listed.append((name[:-1], FOLDER))
            else:
                etag = '"' + blob.etag.strip('"') + '"'  # As `info` has it.
                listed.append((name, _status({**blob, "type": "file", "etag": etag})))
    return listed


def read(url: str, status: ObjectStatus, start: int, end: int) -> bytes:
    """Bytes of just the version in `status`. A read that is cut off is tried again."""
    client, kind, path = _client(url)
    for attempt in range(_TRIES if end > start else 0):
        try:
            with _explained(url):
                data, version = _read(client, kind, path, status.version, start, end)
        except FileNotFoundError:
            raise _replaced(url) from None
        except ConnectionError:
            if attempt == _TRIES - 1:
                raise
            time.sleep(_PAUSE_SECONDS * 2**attempt)
            continue
        if version.strip('"') != status.version.strip('"'):
            raise _replaced(url)
        if len(data) != end - start:
            raise OSError(errno.EIO, "the store sent other bytes than those asked for", url)
        return data
    return b""


def _read(
    client: Any, kind: str, path: str, version: str, start: int, end: int
) -> tuple[bytes, str]:
    """With the version that the bytes are of."""
    if kind == "gcs":
        return client.cat_file(path, start=start, end=end, generation=version), version
    if kind == "azure":  # adlfs has no conditional read, but an ETag there never comes back.
        return client.cat_file(path, start=start, end=end), _status(client.info(path)).version
    bucket, _, key = path.partition("/")
    wanted = {"Range": f"bytes={start}-{end - 1}", "IfMatch": version, **client.req_kw}
    reply = client.call_s3("get_object", Bucket=bucket, Key=key, **wanted)
    return import_module("fsspec.asyn").sync(client.loop, _body, reply), reply["ETag"]


async def _body(reply: Mapping[str, Any]) -> Any:
    with closing(reply["Body"]) as body:
        return await body.read()


def read_start(url: str, size: int | None = None) -> bytes:
    """The first bytes of an object as it is now, or all of them."""
    url, attempt = checked(url), 1
    while (status := status_of(url)) != FOLDER:
        try:
            return read(url, status, 0, min(status.st_size, size or status.st_size))
        except FileNotFoundError:  # A checkpoint may be replaced at any moment.
            if (attempt := attempt + 1) > _TRIES:
                raise
    raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), url)


def check_writable(url: str) -> None:
    """Refuse what `write` would, as far as a store tells that before anything is written."""
    client, kind, path = _client(url)
    bucket, _, key = path.partition("/")
    try:
        with _explained(url):
            if kind != "s3":
                client.info(bucket)
                return
            place = {"Bucket": bucket, "Key": key}
            upload = client.call_s3("create_multipart_upload", **place)["UploadId"]
            with suppress(PermissionError):
                client.call_s3("abort_multipart_upload", UploadId=upload, **place)
    except FileNotFoundError:
        raise OSError(errno.ENOENT, "no such bucket", url) from None
    except PermissionError:
        if kind == "s3":
            raise


def write(url: str, data: bytes) -> None:
    """A store shows an object only once it is whole."""
    client, _, path = _client(checked_target(url))
    try:
        with _explained(url):
            client.pipe_file(path, data)
    except FileNotFoundError:
        raise OSError(errno.ENOENT, "no such bucket", url) from None
