"""Run a command with a stand-in for the Hugging Face Hub on loopback: hub.py COMMAND...

Its statuses and headers are those that huggingface_hub reads. Each request goes to standard error,
as `hub: PATH` or, for the second server that some files are redirected to, `cdn: PATH`.
"""

import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from gguf_models import gguf_files

TOKEN = "hf_secret"
MAIN, OLD = "a" * 40, "b" * 40
REVISIONS = {"main": MAIN, MAIN: MAIN, "v1": OLD, "refs%2Fpr%2F1": OLD, OLD: OLD}
HUGE = b"{" + b" " * (32 << 20) + b"}"


def config(layers: int) -> bytes:
    sizes = {"hidden_size": 8, "intermediate_size": 16, "num_attention_heads": 2, "vocab_size": 10}
    return json.dumps({"model_type": "llama", "num_hidden_layers": layers, **sizes}).encode()


def files_of(name: str, commit: str) -> dict[str, bytes]:
    usual = {"config.json": config(2 if commit == MAIN else 1), "model.safetensors": b"weights"}
    index = {"unet": ["diffusers", "UNet"], "checker": [None, None], "../up": ["a", "B"]}
    special = {
        "gguf": {"model.gguf": b"weights"},
        "plain": {},
        "pipeline": {"model_index.json": json.dumps(index).encode(), "unet/config.json": b"{}"},
        "portal": {"config.json": b"<html>Log in</html>"},
        "huge": {"config.json": HUGE},
        "sharded": usual | {"model.safetensors.index.json": HUGE},
        "quantized": usual | {"hf_quant_config.json": b"{}", "quantize_config.json": b"{}"},
        "half": {"config.json": config(2)[:-1] + b', "dtype": "float16"}'},
        "windows": {"config.json": b"\xef\xbb\xbf" + config(2) + b"\r\n"},
    }
    return special.get(name, usual)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: object) -> None:
        pass

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def reply(self, status: int, body: bytes = b"", **headers: str) -> None:
        self.send_response(status)
        for name, value in ({"Content_Length": str(len(body))} | headers).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def misbehaves(self, name: str, file: str, token: str) -> bool:
        """Answers for the models whose names say what goes wrong."""
        if token not in ("", TOKEN, "hf_other"):
            self.reply(401, X_Error_Message="Invalid credentials in Authorization header")
        elif name == "gated" and token != TOKEN:
            self.reply(403 if token else 401, X_Error_Code="GatedRepo")
        elif name == "absent" and token:
            self.reply(404, X_Error_Code="RepoNotFound")
        elif name == "absent":
            self.reply(401, X_Error_Message="Invalid username or password.")
        elif name == "disabled":
            self.reply(403, X_Error_Message="Access to this resource is disabled.")
        elif name == "limited" and file == "hf_quant_config.json":
            self.reply(429, RateLimit='"resolvers";r=0;t=55')
        elif name == "broken":
            self.reply(500, X_Error_Message=f"bad \x1b[2J {token}")
        elif name == "cut":
            self.reply(200, b"{", Content_Length="100")
            self.close_connection = True
        elif name == "stalled":
            threading.Event().wait()
        elif name in ("loop", "local"):
            self.reply(307, Location=self.path if name == "loop" else f"file://{__file__}")
        elif name == "renamed":
            self.reply(307, Location=self.path.replace("renamed", "gated"))
        else:
            return False
        return True

    def list_files(self, name: str, token: str) -> None:
        if self.misbehaves(name, "", token):
            return
        if name == "unlisted-GGUF":
            self.reply(404)
            return
        files = [{"rfilename": file} for file in [*gguf_files(name), "../up-Q2_K.gguf", "README"]]
        self.reply(200, json.dumps({"sha": MAIN, "siblings": files}).encode())

    def send_gguf(self, name: str, header: bytes) -> None:
        """Endless weights follow the header, so a client that read them all would hang."""
        if self.server is hub:
            self.reply(302, Location=address(cdn.socket) + self.path)
            return
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        print(f"range: {first}-{last}", file=sys.stderr, flush=True)
        if name == "whole-GGUF":
            self.reply(200, header, Content_Length=str(1 << 50))
            while True:
                self.wfile.write(bytes(1 << 16))
        body = (header if name == "short-GGUF" else header.ljust(last + 1, b"\0"))[first : last + 1]
        first += name == "shifted-GGUF"
        self.reply(206 if body else 416, body, Content_Range=f"bytes {first}-{last}/*")

    def do_GET(self) -> None:
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        who = "cdn" if self.server is cdn else "hub"
        print(f"{who}: {self.path}{' with a token' if token else ''}", file=sys.stderr, flush=True)
        if self.path.startswith("/api/"):
            self.list_files(self.path.split("/")[4], token)
            return
        _, _, name, _, revision, file = self.path.split("/", 5)
        if self.misbehaves(name, file, token):
            return
        commit = REVISIONS.get(revision)
        if not commit:
            self.reply(404, X_Error_Code="RevisionNotFound")
            return
        if header := gguf_files(name).get(unquote(file)):
            self.send_gguf(name, header)
            return
        body = files_of(name, commit).get(file)
        if name == "mirrored" or self.server is cdn:
            self.reply(200 if body else 404, body or b"")
        elif not body:
            self.reply(404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        elif name == "stored":
            self.reply(302, Location=address(cdn.socket) + self.path, X_Repo_Commit=commit)
        else:
            self.reply(200, body, X_Repo_Commit="../../up" if name == "escaping" else commit)


def serve() -> ThreadingHTTPServer:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def address(bound: socket.socket) -> str:
    return f"http://127.0.0.1:{bound.getsockname()[1]}"


hub, cdn = serve(), serve()
# With DEAD set, the endpoint is a port of ours on which nothing listens.
dead = socket.socket()
dead.bind(("127.0.0.1", 0))
online = {
    "HF_ENDPOINT": address(dead if "DEAD" in os.environ else hub.socket) + "/",
    "HF_HUB_OFFLINE": "0",
    "no_proxy": "*",
}
sys.exit(subprocess.run(sys.argv[1:], env=os.environ | online, check=False).returncode)
