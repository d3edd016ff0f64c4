"""A package index on the loopback, whose archives hold toy files."""

import base64
import hashlib
import io
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FILES = {"vllm/__init__.py": b"", "vllm/core.py": b"SIZE = 1\n", "setup.py": b"raise SystemExit\n"}
SDIST = "vllm-1.2.0.tar.gz"


def sdist(files=FILES, links=()):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as tar:
        for name, target in links:
            member = tarfile.TarInfo(f"vllm-1.2.0/{name}")
            member.type, member.linkname = tarfile.SYMTYPE, target
            tar.addfile(member)
        for name, data in files.items():
            member = tarfile.TarInfo(f"vllm-1.2.0/{name}")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return content.getvalue()


def wheel(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        index, name = self.server, self.path.rpartition("/")[2]
        fault = index.faults[name].pop(0) if index.faults.get(name) else None
        if index.login and self.headers["Authorization"] != f"Basic {index.encoded_login}":
            fault = 401
        if isinstance(fault, int):
            return self._answer(fault, index.error_page)
        if not name:
            kind = "image/png" if fault == "no listing" else "text/html"
            return self._answer(200, index.listing(), fault, {"Content-Type": kind})
        body, headers = index.files[name], {}
        start, _, end = self.headers.get("Range", "").removeprefix("bytes=").partition("-")
        if start and index.serves_ranges:
            headers["Content-Range"] = f"bytes {start}-{end}/{len(body)}"
            body = body[int(start) : int(end) + 1]
        index.sent.append(len(body))
        self._answer(206 if headers else 200, body, fault, headers)

    def _answer(self, status, body, fault=None, headers=None):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(key, str(value))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault == "hang up" else body)

    def log_message(self, *arguments):
        pass


class Index(ThreadingHTTPServer):
    """`faults` lists what the next requests for a file meet. The listing's name is ""."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/simple"
        self.files, self.links, self.faults, self.sent = {}, {}, {}, []
        self.serves_ranges, self.login, self.error_page = True, "", b""
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    @property
    def encoded_login(self):
        return base64.b64encode(self.login.encode()).decode()

    def publish(self, name, content, mark=""):
        self.files[name] = content
        self.links[name] = f'<a href="/{name}#sha256={hashlib.sha256(content).hexdigest()}" {mark}>'

    def listing(self):
        return "".join(f"{link}{name}</a>" for name, link in self.links.items()).encode()

    def stop(self):
        self.shutdown()
        self.server_close()
