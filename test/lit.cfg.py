"""lit's configuration. `tools/dev test` runs it; docs/architecture.md describes the tests."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import lit.formats

tests = Path(__file__).parent
build = Path(lit_config.params["build"])

config.name = "willfit"
config.test_format = lit.formats.ShTest()
config.suffixes = [".wf", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = str(tests)
config.test_exec_root = str(build / "test")
folders = [str(build / "bin"), lit_config.params["llvm_tools"], os.environ["PATH"]]
config.environment["PATH"] = os.pathsep.join(folders)
config.environment["WILLFIT"] = str(build / "bin" / "willfit")
# Keeps the developer's own devices.csv and calibrations out of the tests.
config.environment["XDG_CONFIG_HOME"] = str(build / "test" / "no-config")
# And Neovim's logs out of their home.
config.environment["XDG_STATE_HOME"] = str(build / "test" / "state")
# And the traces of configs out of their cache.
config.environment["XDG_CACHE_HOME"] = str(build / "test" / "cache")
config.environment["PYTHONDONTWRITEBYTECODE"] = "1"
# No test reaches the Hugging Face Hub, or reads the developer's cache or token. One that goes
# online must also name a server of its own.
config.environment["HF_HUB_OFFLINE"] = "1"
config.environment["HF_ENDPOINT"] = "none://"
config.environment["OLLAMA_MODELS"] = str(build / "test" / "no-ollama")
config.environment["HF_HOME"] = str(build / "test" / "no-huggingface")
# A sanitizer's usual status, 1, is one of willfit's own.
config.environment["ASAN_OPTIONS"] = "exitcode=99"
config.environment["UBSAN_OPTIONS"] = "exitcode=99:print_stacktrace=1"

python = shlex.quote(sys.executable)
torch_python = os.environ.get("WILLFIT_PYTHON", "python3")
config.environment["WILLFIT_PYTHON"] = torch_python
shared = tests.parent.parent / "shared"
nvim = ["nvim", "--headless", "-i", "NONE", "-u", str(tests / "tools/Editors/Inputs/vimrc")]
config.substitutions += [
    ("%nvim", shlex.join(nvim)),
    ("%python", python),
    ("%torch", shlex.quote(torch_python)),
    ("%root", shlex.quote(str(tests.parent))),
    ("%shared", shlex.quote(str(shared))),
    ("%{bin}", shlex.quote(str(build / "bin"))),
    ("%{path}", shlex.quote(config.environment["PATH"])),
    *(
        (f"%{name}", f"{python} {shlex.quote(str(tests / 'support' / name))}.py")
        for name in ("figures", "exits")
    ),
]


def succeeds(*command):
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    except OSError:
        return False
    return done.returncode == 0


def has_torch():
    """The figures are PyTorch 2.10's, so another release would fail for no fault of ours."""
    probe = "from importlib.metadata import version; assert version('torch').startswith('2.10.')"
    return succeeds(torch_python, "-c", probe)


def has_neovim():
    probe = "execute has('nvim-0.10') ? 'quit' : 'cquit'"
    return succeeds("nvim", "--headless", "--clean", "-c", probe)


def has_node():
    """A Node.js that runs TypeScript, and the packages of the VS Code extension."""
    tokenizer = tests.parent / "tools" / "vscode" / "node_modules" / "vscode-textmate"
    return tokenizer.exists() and succeeds("node", "--experimental-strip-types", "-e", "")


if has_neovim():
    config.available_features.add("neovim")
if has_node():
    config.available_features.add("node")
if succeeds("chromium", "--version"):
    config.available_features.add("chromium")
if has_torch():
    config.available_features.add("torch")
if succeeds(torch_python, "-c", "from importlib.metadata import version; version('keras')"):
    config.available_features.add("keras")
tensorflow_python = os.environ.get("WILLFIT_TENSORFLOW_PYTHON")
if tensorflow_python:
    config.available_features.add("tensorflow")
    config.substitutions.append(("%tensorflow", shlex.quote(tensorflow_python)))
if "WILLFIT_SANITIZE:BOOL=ON" in (build / "CMakeCache.txt").read_text():
    config.available_features.add("sanitizers")
if (build / "bin" / "willfit-hdf5").exists():
    config.available_features.add("hdf5")
if (build / "bin" / "willfit-hub").exists():
    config.available_features.add("curl")
if succeeds(
    torch_python,
    "-c",
    "from importlib.metadata import version; assert version('transformers').startswith('5.17.')",
):
    config.available_features.add("transformers")
if succeeds(torch_python, "-c", "from importlib.metadata import version; version('onnx')"):
    config.available_features.add("onnx")
for package in ("torchvision", "timm", "lightning", "diffusers"):
    if succeeds(torch_python, "-c", f"import importlib.metadata as m; m.version('{package}')"):
        config.available_features.add(package)
if (shared / "README.md").exists():
    config.available_features.add("shared")
