"""A stand-in for the Hub on loopback: the requests that huggingface_hub makes to upload and download, without Xet."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN, USER = "hf_standin", "ada"
_NO_FILE = 404, {"error": "Entry not found"}, {"X-Error-Code": "EntryNotFound"}


@dataclass
class Repository:
    private: bool
    files: dict = field(default_factory=dict)
    commits: int = 0

    @property
    def sha(self):
        return f"{self.commits:040x}"


class StandIn(ThreadingHTTPServer):
    """Only `TOKEN` may write, and only under `USER`. A request whose path holds `drops` gets no answer.

    One whose path holds a key of `refusals` gets that answer.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.repositories, self.blobs, self.drops = f"http://127.0.0.1:{self.server_port}", {}, {}, None
        self.asked = []  # every path
        self.refusals = {}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def answer(self, path, body, authorised):
        """The status, the content and perhaps headers."""
        self.asked.append(path)
        if refusal := next((answer for part, answer in self.refusals.items() if part in path), None):
            return refusal
        if path == "/api/repos/create":
            return self.create(json.loads(body)) if authorised else (401, {"error": "Invalid credentials"})
        if path == "/api/validate-yaml":
            return 200, {}
        if path.startswith("/blobs/"):
            self.blobs[hashlib.sha256(body).hexdigest()] = body
            return 200, {}
        if path.endswith("/info/lfs/objects/batch"):
            actions = {"upload": {"href": f"{self.url}/blobs/"}}
            return 200, {"objects": [item | {"actions": actions} for item in json.loads(body)["objects"]]}
        found = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(\w+)/[\w%]+)?(?:/(.*))?", path)
        if not found or found[1] not in self.repositories:
            return 404, {"error": "Repository not found"}, {"X-Error-Code": "RepoNotFound"}
        return self.answer_about(*found.groups(), body)

    def create(self, request):
        name = f"{request['organization'] or USER}/{request['name']}"
        if not name.startswith(f"{USER}/"):
            return 403, {"error": "You don't have the rights to create a model under this namespace"}
        existed = name in self.repositories
        self.repositories.setdefault(name, Repository(request.get("visibility") == "private"))
        return 409 if existed else 200, {"url": f"{self.url}/{name}"}

    def answer_about(self, name, action, file, body):
        repository = self.repositories[name]
        if action == "preupload":
            paths = [item["path"] for item in json.loads(body)["files"]]
            modes = {path: "lfs" if path.endswith(".safetensors") else "regular" for path in paths}
            return 200, {"files": [{"path": p, "uploadMode": modes[p], "shouldIgnore": False} for p in paths]}
        if action == "commit":
            self.commit(repository, map(json.loads, body.splitlines()))
            return 200, {"commitOid": repository.sha, "commitUrl": f"{self.url}/{name}/commit/{repository.sha}"}
        if action in (None, "revision"):
            siblings = [{"rfilename": path} for path in repository.files]
            facts = {"id": name, "sha": repository.sha, "private": repository.private, "tags": []}
            return 200, facts | {"siblings": siblings}
        if action == "tree" and not file:
            files = repository.files.items()
            return 200, [{"type": "file", "path": p, "size": len(data), "oid": _etag(data)} for p, data in files]
        if action == "resolve" and (data := repository.files.get(file)) is not None:
            return 200, data, {"ETag": _etag(data), "X-Repo-Commit": repository.sha}
        return _NO_FILE

    def commit(self, repository, changes):
        repository.commits += 1
        for kind, change in ((line["key"], line["value"]) for line in changes):
            if kind == "file":
                repository.files[change["path"]] = base64.b64decode(change["content"])
            elif kind == "lfsFile":
                repository.files[change["path"]] = self.blobs[change["oid"]]
            elif kind == "deletedFile":
                del repository.files[change["path"]]


def _etag(data):
    return hashlib.sha1(data).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.server.drops and self.server.drops in self.path:
            return
        authorised = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        status, content, *headers = self.server.answer(self.path.partition("?")[0], body, authorised)
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for header in ({"Content-Length": len(data), "Content-Type": "application/json"} | dict(*headers)).items():
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    do_GET = do_HEAD = do_POST = do_PUT = respond

    def log_message(self, *arguments):
        pass
