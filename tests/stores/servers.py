"""MinIO on loopback, behind a proxy that injects faults."""

import asyncio
import os
import re
import shutil
import socket
import subprocess
import threading
import time
import urllib.request
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

KEY, SECRET = "dummy-access-key", "dummy-secret-key"
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def minio_program():
    return shutil.which("minio")


def environment(endpoint):
    """All that clients need to stay on this machine."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def refusal(status, code, message):
    return reply(status, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>")


def reply(status, body):
    headers = f"Connection: close\r\nContent-Length: {len(body)}"
    return f"HTTP/1.1 {status} Injected\r\n{headers}\r\n\r\n{body}".encode()


class Proxy:
    """Passes requests on after `delay` seconds, and lists their first lines in `requests`.

    `fault` sees the head of each. It may return a reply of its own, or a number of bytes after
    which the store's reply is cut off.
    """

    def __init__(self, port):
        self.upstream, self.loop = port, asyncio.new_event_loop()
        self.reset()
        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        starting = asyncio.start_server(self.serve, "127.0.0.1", 0, backlog=512)
        self.server = asyncio.run_coroutine_threadsafe(starting, self.loop).result()
        self.endpoint = f"http://127.0.0.1:{self.server.sockets[0].getsockname()[1]}"

    def reset(self):
        self.delay, self.fault, self.requests, self.sent = 0, lambda head: None, [], 0
        self.waiting = self.most_waiting = 0

    def close(self):
        self.loop.call_soon_threadsafe(self.server.close)

    async def serve(self, client, to_client):
        store, to_store = await asyncio.open_connection("127.0.0.1", self.upstream)
        left = [None]
        replies = asyncio.create_task(self.pass_replies(store, to_client, left))
        with suppress(OSError, asyncio.IncompleteReadError):
            while head := await client.readuntil(b"\r\n\r\n"):
                self.requests.append(head.partition(b"\r\n")[0].decode())
                self.waiting += 1
                self.most_waiting = max(self.most_waiting, self.waiting)
                await asyncio.sleep(self.delay)
                self.waiting -= 1
                if isinstance(fault := self.fault(head.decode()), bytes):
                    to_client.write(fault.partition(b"<")[0] if head[:4] == b"HEAD" else fault)
                    break
                left[0] = fault
                to_store.write(head)
                if length := re.search(rb"content-length: (\d+)", head, re.I):
                    to_store.write(await client.readexactly(int(length[1])))
        replies.cancel()
        to_client.close()
        to_store.close()

    async def pass_replies(self, store, to_client, left):
        with suppress(OSError):
            while data := await store.read(1 << 20):
                to_client.write(data[: left[0]])
                self.sent += len(data)
                await to_client.drain()
                if left[0] is not None:
                    left[0] -= len(data)
                    if left[0] <= 0:
                        break
        to_client.close()


class Store(ExitStack):
    """`files` reaches MinIO directly, and `environment` sends clients through the `proxy`."""

    def __init__(self, folder):
        import s3fs

        super().__init__()
        port = free_port()
        settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "HOME": str(folder)}
        settings |= dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
        command = [minio_program(), "server", "--quiet", f"--address=127.0.0.1:{port}"]
        process = subprocess.Popen(
            [*command, f"{folder}/data"], env=settings, stdout=subprocess.DEVNULL
        )
        self.callback(process.wait)
        self.callback(process.kill)
        endpoint, deadline = f"http://127.0.0.1:{port}", time.monotonic() + 60
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), OPENER.open(f"{endpoint}/minio/health/cluster"):
                break
            time.sleep(0.05)
        self.proxy = Proxy(port)
        self.callback(self.proxy.close)
        self.environment = environment(self.proxy.endpoint)
        self.files = s3fs.S3FileSystem(
            key=KEY,
            secret=SECRET,
            endpoint_url=endpoint,
            client_kwargs={"region_name": "us-east-1"},
            use_listings_cache=False,
        )

    def bucket(self):
        self.files.call_s3("create_bucket", Bucket=(name := uuid.uuid4().hex))
        return f"s3://{name}"

    def put(self, folder, contents):
        """Write objects, given by name."""
        with ThreadPoolExecutor(8) as pool:
            data = (x.encode() if isinstance(x, str) else x for x in contents.values())
            list(pool.map(self.files.pipe_file, (f"{folder}/{name}" for name in contents), data))
