"""A stand-in for wandb's server, on loopback, which keeps all that the real client sends it."""

import gzip
import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from contrastive.tracking import wandb_dashboard


@dataclass
class Run:
    facts: dict = field(default_factory=dict)  # such as displayName, groupName and config
    history: dict = field(
        default_factory=dict
    )  # wandb's own step, which a second upload repeats -> row
    summary: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)
    exit_codes: list = field(default_factory=list)

    def curve(self, name, step="trainer/step"):
        return [row[step] for _, row in sorted(self.history.items()) if name in row]


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs, self.received, self.is_down = {}, [], False

    def answer(self, path, body):
        if path == "/graphql":
            request = json.loads(body)
            return {"data": self.query(request["query"], request.get("variables") or {})}
        if path.startswith("/upload/"):
            _, _, name, file = path.split("/", 3)
            self.runs[name].files[file] = body
        elif path.endswith("/file_stream"):
            self.stream(self.runs[path.split("/")[-2]], json.loads(body))
        return {}

    def stream(self, run, request):
        files = request.get("files") or {}
        if history := files.get("wandb-history.jsonl"):
            run.history |= {row["_step"]: row for row in map(json.loads, history["content"])}
        if summary := files.get("wandb-summary.json"):
            run.summary = json.loads(summary["content"][-1])
        if request.get("complete"):
            run.exit_codes.append(request.get("exitcode"))

    def query(self, text, given):
        if "upsertBucket" in text:
            name = given.get("name") or given["id"]
            run = self.runs.setdefault(name, Run())
            run.facts |= {key: value for key, value in given.items() if value is not None}
            return {"upsertBucket": {"bucket": self.bucket(name), "inserted": True}}
        if "createRunFiles" in text:
            place = f"{self.url}/upload/{given['run']}"
            files = [{"name": name, "uploadUrl": f"{place}/{name}"} for name in given["files"]]
            return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}
        if "RunResumeStatus" in text:
            bucket = self.bucket(given["name"]) if given["name"] in self.runs else None
            return {"model": {"id": "1", "name": "contrastive", "bucket": bucket}}
        return {"viewer": {"id": "1", "entity": "me", "username": "me"}} if "viewer" in text else {}

    def bucket(self, name):
        run = self.runs[name]
        tail = [json.dumps(row) for _, row in sorted(run.history.items())[-1:]]
        return {
            "id": name,
            "name": name,
            "displayName": run.facts.get("displayName"),
            "config": run.facts.get("config", "{}"),
            "project": {"id": "1", "name": "contrastive", "entity": {"id": "1", "name": "me"}},
            "historyLineCount": len(run.history),
            "historyTail": json.dumps(tail),
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "logLineCount": 0,
            "summaryMetrics": json.dumps(run.summary),
            "wandbConfig": '{"t": 1}',
        }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.server.is_down:
            return  # the connection closes without an answer
        body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
        self.server.received.append(self.path.encode() + body)
        answer = json.dumps(self.server.answer(self.path, body)).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    do_PUT = do_GET = do_POST

    def log_message(self, *_):
        pass


@contextmanager
def logged_in(monkeypatch, home):
    """A server, and an environment in which the client talks to it and to nothing else."""
    with Server() as server:
        variables = {
            "WANDB_MODE": "online",
            "WANDB_BASE_URL": server.url,
            "WANDB_API_KEY": "0" * 40,
            "WANDB_ERROR_REPORTING": "false",
            # Its system monitor would otherwise ask a cloud's metadata address.
            "WANDB_X_DISABLE_STATS": "true",
            "WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL": server.url,
            "NETRC": home / "netrc",
        }
        variables |= dict.fromkeys(["WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"], home)
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        wandb_dashboard._end_session()  # an earlier one would keep its own settings
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            wandb_dashboard._end_session()
            server.shutdown()
