"""Make a wheel of a finished build, with no compiling: make_wheel.py BUILD FOLDER

`pip wheel tools/python` gives the same files, but builds them afresh.
"""

import importlib.util
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
GLIBC_LIBRARY = re.compile(r"(lib(c|m|dl|rt|pthread)|ld-linux[\w-]*)\.so\.\d+")


def manylinux_tag(programs: list[Path]) -> str | None:
    """With this tag, pip refuses the wheel where the C library is too old to run it."""
    if sys.platform != "linux":
        return None
    command = ["readelf", "--dynamic", "--version-info", *map(str, programs)]
    text = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    needed = set(re.findall(r"\(NEEDED\).*\[(.*)\]", text))
    # Only willfit-hub needs it. Without it all else works, and a fetch says what to install.
    needed.discard("libcurl.so.4")
    if others := sorted(each for each in needed if not GLIBC_LIBRARY.fullmatch(each)):
        print(f"warning: the packages need {', '.join(others)} at run time", file=sys.stderr)
        return None
    minors = [int(minor) for minor in re.findall(r"GLIBC_2\.(\d+)", text)]
    return f"py3-none-manylinux_2_{max(minors)}_{platform.machine()}" if minors else None


def main(build: str, folder: str) -> int:
    if not importlib.util.find_spec("pip"):
        sys.exit(f"the wheel needs pip, which {sys.executable} lacks")
    with tempfile.TemporaryDirectory() as prefix:
        install = ["cmake", "--install", build, "--prefix", prefix, "--strip"]
        subprocess.run(install, stdout=subprocess.DEVNULL, check=True)
        settings = {"cmake.source-dir": str(HERE / "repack"), "cmake.define.WILLFIT_PREFIX": prefix}
        if tag := manylinux_tag(list(Path(prefix, "bin").iterdir())):
            settings["wheel.tags"] = tag
        command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--wheel-dir", folder]
        command += [f"--config-settings={key}={value}" for key, value in settings.items()]
        # pip would fetch the backend even though it is here.
        if importlib.util.find_spec("scikit_build_core"):
            command += ["--no-build-isolation", "--no-index"]
        return subprocess.run([*command, HERE.parent / "python"], check=False).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
