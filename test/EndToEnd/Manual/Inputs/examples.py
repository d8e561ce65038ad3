"""Runs a page's examples in an empty folder, and compares what they print: examples.py PAGE...

An example is a `console` block: `$ COMMAND`, then its output, where a line `...` is any lines.
A backslash continues the command on the next line.
A block that follows "`NAME`:" is a file that the page's examples may read.
"""

import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

FILE = re.compile(r"`([\w-]+\.\w+)`:\n\n```(?:yaml|json)?\n(.*?)^```", re.S | re.M)
EXAMPLE = re.compile(r"^```console\n\$ (.*?)\n(.*?)^```", re.S | re.M)


def problems(page):
    text = page.read_text(encoding="utf-8").replace("\\\n", "")
    examples = EXAMPLE.findall(text)
    if not examples:
        yield "no example"
    with tempfile.TemporaryDirectory() as folder:
        for name, contents in FILE.findall(text):
            Path(folder, name).write_text(contents, encoding="utf-8")
        for command, shown in examples:
            done = subprocess.run(
                shlex.split(command),
                cwd=folder,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                check=False,
            )
            lines = shown.splitlines()
            pattern = "".join(r"(.*\n)*" if x == "..." else re.escape(x + "\n") for x in lines)
            if done.returncode not in (0, 1) or not re.fullmatch(pattern, done.stdout):
                yield f"`{command}` exits with {done.returncode}, and prints:\n{done.stdout}"


found = [f"{page}: {problem}" for page in sys.argv[1:] for problem in problems(Path(page))]
sys.exit("\n".join(found) or 0)
