# What every install must be able to do: job.sh PREFIX PYTHON [PYTHONPATH]
# It runs in an empty folder, and with no variable that leads to the build.
set -eu
prefix=$1 python=$2 python_path=${3:-}
inputs=$(cd "$(dirname "$0")" && pwd)
version=$("$inputs/../../../../tools/dev" version)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
willfit() { env -i HF_HUB_OFFLINE=1 WILLFIT_PYTHON="$python" "$prefix/bin/willfit" "$@"; }

[[ $(willfit --version) == "willfit $version" ]]

# The first command of each journey prints what the installed manual says that it does.
manual=$prefix/share/doc/willfit
env -i PATH="$prefix/bin" HF_HUB_OFFLINE=1 "$python" "$inputs/../../../EndToEnd/Manual/Inputs/examples.py" \
  "$manual"/README.md "$manual"/docs/{recipes,serving,training,ci}.md

# torchvision's count for ResNet-50.
willfit report zoo:resnet50 --exact
# CHECK: Parameters 25,557,032

# 8 x 4 weights and 4 biases are 144 bytes, and a row of input and of output 48: (4944 - 144) / 48.
echo 'model M { input x: f32[-1, 8]; output x |> Linear(8, 4) }' | tr ';' '\n' >model.wf
env -i PYTHONPATH="$python_path" "$python" - <<'PYTHON'
import willfit
print("API:", willfit.max_batch("model.wf", runtime="cpu", budget=4944), willfit.__file__)
PYTHON
# CHECK: API: 100 {{.*}}willfit-install-

# The importer's Python half is found: it is what misses PyTorch, or else the module.
willfit import --torch 'absent:Net()' --input 'f32[-1,8]' 2>&1 || true
# CHECK: cannot import `absent:Net()`: {{.*(has no PyTorch|No module named)}}

if [[ -e $(dirname "$WILLFIT")/willfit-hdf5 ]]; then
  willfit import - <"$inputs/../../../Import/Keras/Inputs/keras3.h5" | grep -q '^model '
fi

if [[ -e $(dirname "$WILLFIT")/willfit-hub ]]; then
  env -i HF_HOME="$work" "$python" "$inputs/../../../Hub/Inputs/hub.py" \
    "$prefix/bin/willfit" import acme/tiny | grep -q '^model '
fi

ls "$prefix"/share/{man/man1/willfit.1*,bash-completion/completions/willfit,zsh/*/_willfit} \
  "$prefix"/share/{fish/vendor_completions.d/willfit.fish,willfit/zoo/resnet50.wf} \
  "$prefix"/share/doc/willfit/{LICENSE,docs/language.md} >/dev/null
echo finished
# CHECK: finished
