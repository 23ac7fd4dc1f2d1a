"""As much of Google Cloud Storage and Azure Blob Storage as their clients need, on loopback."""

import base64
import itertools
import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

PAGE = 2  # Entries in one reply to a listing.
WRITTEN = "Mon, 01 Jan 2024 00:00:00 GMT"


class Bucket:
    """`objects` has each key's bytes and version. `on_read` is called before bytes are sent."""

    def __init__(self):
        self.objects, self.versions = {}, itertools.count(1)
        self.on_read, self.denial = lambda start: None, None

    def put(self, key, data):
        self.objects[key] = data, next(self.versions)

    def page(self, prefix, token, delimiter="/"):
        """Keys and folders, each with whether it is a key, and the token of the next page."""
        inside = (key[len(prefix) :] for key in self.objects if key.startswith(prefix))
        names = sorted({prefix + "".join(rest.partition(delimiter)[:2]) for rest in inside})
        end = int(token or 0) + PAGE
        page = {x: x == prefix or not x.endswith(delimiter) for x in names[end - PAGE : end]}
        return page, str(end) * (end < len(names))


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        url, bucket = urlsplit(self.path), self.server.bucket
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        wanted = self.headers.get("Range") or self.headers.get("x-ms-range") or ""
        if span := [*map(int, re.findall(r"\d+", wanted))]:
            bucket.on_read(span[0])
        if bucket.denial:
            status, headers, data = 403, {}, bucket.denial.encode()
        else:
            query = dict(parse_qsl(url.query))
            status, headers, data = self.reply(bucket, unquote(url.path), query, span, body)
        self.send_response(status)
        for name, value in ({"Content-Length": len(data)} | headers).items():
            self.send_header(name, value)
        with suppress(ConnectionError):  # gcsfs asks in two ways, and drops the slower.
            self.end_headers()
            self.wfile.write(data * (self.command != "HEAD"))

    do_GET = do_HEAD = do_PUT = do_POST = answer  # noqa: N815

    def log_message(self, *message):
        pass


class Google(Handler):
    @staticmethod
    def environment(endpoint):
        """Or else gcsfs probes the metadata service, and asks Google for a bucket's layout."""
        return {
            "STORAGE_EMULATOR_HOST": endpoint,
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
            "GCSFS_NO_TELEMETRY": "1",
            "NO_GCE_CHECK": "true",
        }

    def reply(self, bucket, path, query, span, body):
        def described(key):
            data, version = bucket.objects[key]
            fields = {"name": key, "bucket": "box", "size": str(len(data))}
            return fields | {"generation": str(version), "updated": "2024-01-01T00:00:00.000Z"}

        key = path.partition("/o/")[2]
        if self.command == "POST":
            _, about, data, _ = body.split(body.partition(b"\n")[0])
            key = json.loads(about.partition(b"\n\n")[2])["name"]
            bucket.put(key, data.partition(b"\n\n")[2][:-1])
        if not key:
            names, token = bucket.page(query.get("prefix", ""), query.get("pageToken"))
            found = {"kind": "storage#objects", "nextPageToken": token or None}
            found["items"] = [described(x) for x in names if names[x]]
            found["prefixes"] = [x for x in names if not names[x]]
            return 200, {}, json.dumps(found).encode()
        data, version = bucket.objects.get(key, (None, None))
        if data is None or query.get("generation", str(version)) != str(version):
            return 404, {}, b""
        if span:
            return 206, {}, data[span[0] : span[1] + 1]
        return 200, {}, json.dumps(described(key)).encode()


class Azure(Handler):
    @staticmethod
    def environment(endpoint):
        """With a connection string, adlfs looks for no other credentials."""
        key = base64.b64encode(b"dummy").decode()
        parts = f"AccountName=me;AccountKey={key};BlobEndpoint={endpoint}/me"
        return {"AZURE_STORAGE_CONNECTION_STRING": f"DefaultEndpointsProtocol=http;{parts}"}

    def reply(self, bucket, path, query, span, body):
        def described(key):
            if not names[key]:
                return f"<BlobPrefix><Name>{key}</Name></BlobPrefix>"
            data, version = bucket.objects[key]
            return (
                f"<Blob><Name>{key}</Name><Properties><Last-Modified>{WRITTEN}</Last-Modified>"
                f"<Etag>0x{version}</Etag><Content-Length>{len(data)}</Content-Length>"
                "<BlobType>BlockBlob</BlobType></Properties></Blob>"
            )

        key = path.removeprefix("/me/box").lstrip("/")
        if query.get("comp") == "list":
            prefix, delimiter = query.get("prefix", ""), query.get("delimiter", "\0")
            names, token = bucket.page(prefix, query.get("marker"), delimiter)
            listing = (
                f'<EnumerationResults ServiceEndpoint="me" ContainerName="box"><Prefix>{prefix}'
                f"</Prefix><Delimiter>/</Delimiter><Blobs>{''.join(map(described, names))}</Blobs>"
                f"<NextMarker>{token}</NextMarker></EnumerationResults>"
            )
            return 200, {"Content-Type": "application/xml"}, listing.encode()
        if self.command == "PUT":
            bucket.put(key, body)
        if key and key not in bucket.objects:
            return 404, {"x-ms-error-code": "BlobNotFound"}, b""
        data, version = bucket.objects.get(key, (b"", 0))
        headers = {
            "ETag": f'"0x{version}"',
            "Last-Modified": WRITTEN,
            "x-ms-blob-type": "BlockBlob",
        }
        if span:
            headers["Content-Range"] = f"bytes {span[0]}-{span[1]}/{len(data)}"
            return 206, headers, data[span[0] : span[1] + 1]
        return (201, headers, b"") if self.command == "PUT" else (200, headers, data)


@contextmanager
def serving(handler):
    """Gives the server, whose `bucket` is named box, and the environment that leads to it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server, handler.environment(f"http://127.0.0.1:{server.server_port}")
        server.shutdown()
