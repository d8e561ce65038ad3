"""Print each promise of a release that is broken: hold.py SCRATCH KIND... [--release FOLDER]

Each folder beside this file is a release. A promise is a line of its interface.txt or zoo.txt,
whose first word is its kind, or a model of its stored.json, whose kind is `stored`. Its
uses.json has a command line for each flag, and the questions whose answers hold the JSON keys.
"""

import argparse
import inspect
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import zoo

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[3] / "tools" / "python"))
LSP_SESSION = [
    {"id": 1, "method": "initialize", "params": {"capabilities": {}}},
    {"id": 2, "method": "shutdown"},
    {"method": "exit"},
]
# What `devices --local` and `import --torch` run, so that no GPU and no PyTorch is needed.
STAND_INS = {
    "nvidia-smi": "echo '0, Tesla T4, 15360, 360, 15000, 7.5'",
    "tracer": 'cp probe.wf "$6/model.wf"',
}


class Broken(Exception):
    pass


def expect(found, promised):
    if found != promised:
        raise Broken(f"found {found}")


def key_paths(value, path):
    if isinstance(value, list):
        for item in value:
            yield from key_paths(item, path)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from key_paths(item, f"{path}.{key}")


class Release:
    """Each `hold_KIND` takes the rest of a promise's line, and raises Broken."""

    def __init__(self, folder, scratch):
        self.folder = Path(shutil.copytree(folder, scratch / folder.name))
        self.uses = json.loads((folder / "uses.json").read_text())
        self.stored = {
            case["id"]: case for case in json.loads((folder / "stored.json").read_text())
        }
        self.keys = {}
        for name, script in STAND_INS.items():
            (self.folder / name).write_text(f"#!/bin/sh\n{script}\n")
            (self.folder / name).chmod(0o755)
        (self.folder / "config" / "willfit").mkdir(parents=True)
        shutil.copy(folder / "devices.csv", self.folder / "config" / "willfit")

    def promises(self):
        for name in ("interface.txt", "zoo.txt"):
            yield from (self.folder / name).read_text().splitlines()
        yield from (f"stored {name}" for name in self.stored)

    def run(self, *words, statuses=(0,), given="", **variables):
        done = subprocess.run(
            ["willfit", *words],
            cwd=self.folder,
            env=os.environ
            | {"PATH": f"{self.folder}{os.pathsep}{os.environ['PATH']}"}
            | {"WILLFIT_PYTHON": str(self.folder / "tracer")}
            | variables,
            input=given,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode not in statuses:
            raise Broken(f"`{shlex.join(words)}` exits with {done.returncode}: {done.stderr}")
        return done.stdout

    def ask(self, *words, **options):
        return json.loads(self.run(*words, "--format", "json", **options))

    def card(self, name, **variables):
        answer = self.ask("report", self.uses["models"][""], "--device", name, **variables)
        return answer["scenarios"][0]["device"]

    def hold_flag(self, rest):
        command, flag = rest.split()
        if (use := self.uses["whole uses"].get(rest)) is None:
            model = self.uses["models"].get(flag, self.uses["models"][""])
            use = self.uses["commands"][command].replace("MODEL", model)
            use += f" {flag} {self.uses['flags'][flag]}"
        messages = [json.dumps({"jsonrpc": "2.0"} | each) for each in LSP_SESSION]
        session = "".join(f"Content-Length: {len(text)}\r\n\r\n{text}" for text in messages)
        statuses = (0, 1) if rest in self.uses["taken, but the model is refused"] else (0,)
        given = session if command == "lsp" else ""
        self.run(command, *shlex.split(use), statuses=statuses, given=given)

    def hold_key(self, path):
        document = path.split(".")[0]
        if document not in self.keys:
            questions = self.uses["answers"][document]
            answers = [self.ask(*shlex.split(each), statuses=(0, 1)) for each in questions]
            self.keys[document] = set(key_paths(answers, document))
        if path not in self.keys[document]:
            raise Broken("no answer has it")

    def hold_code(self, code):
        expect(self.run("explain", code).splitlines()[0], f"## {code}")

    def hold_device(self, name):
        expect(self.card(name)["name"], name)

    def hold_alias(self, rest):
        alias, name = rest.split(" = ")
        expect(self.card(alias)["name"], name)

    def hold_devices_csv(self, rest):
        name, capacity = rest.split(" = ")
        card = self.card(name, XDG_CONFIG_HOME=str(self.folder / "config"))
        expect((card["name"], card["capacity_bytes"]), (name, int(capacity)))

    def hold_python(self, rest):
        import willfit

        name, *parameters = rest.split()
        if name not in willfit.__all__ or not hasattr(willfit, name):
            raise Broken("it is not exported")
        for parameter in parameters:
            if parameter not in inspect.signature(getattr(willfit, name)).parameters:
                raise Broken("there is no such parameter")

    def hold_stored(self, name):
        case = self.stored[name]
        scenario = self.ask("report", case["file"], *case["flags"])["scenarios"][0]
        expect({key: scenario[key] for key in case["measured"]}, case["measured"])

    def hold_zoo(self, rest):
        file, count = rest.split(" = ")
        expect(zoo.parameter_count(file), int(count))

    def hold_zoo_name(self, rest):
        """A call by position or by keyword must go on working, so new ones come last."""
        file, kind, name, *promised = rest.split()
        if (found := zoo.visible(file).get((kind, name))) is None:
            raise Broken("it is not declared")
        if not (
            len(found) >= len(promised)
            and all(new in (old, f"{old}=") for old, new in zip(promised, found, strict=False))
            and all(new.endswith("=") for new in found[len(promised) :])
        ):
            raise Broken(f"found {' '.join(found)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("kinds", nargs="+")
    parser.add_argument("--release", type=Path)
    arguments = parser.parse_args()
    shutil.rmtree(arguments.scratch, ignore_errors=True)
    folders = [path.parent for path in sorted(HERE.glob("*/interface.txt"))]
    held, broken = set(), 0
    for folder in [arguments.release] if arguments.release else folders:
        release = Release(folder, arguments.scratch.resolve())
        for line in release.promises():
            kind, rest = line.split(" ", 1)
            # Looked up first, so that a kind which nothing holds is an error in every test.
            hold = getattr(release, f"hold_{kind.replace('.', '_').replace('-', '_')}")
            if kind in arguments.kinds:
                held.add(kind)
                try:
                    hold(rest)
                except Broken as problem:
                    print(f"{folder.name}: {line}: {problem}".strip())
                    broken += 1
    if missing := set(arguments.kinds) - held:
        sys.exit(f"no promise is of the kind {missing}")
    sys.exit(broken > 0)


main()
