"""One history gives the same figures however it is written or cut: forms.py FOLDER"""

import json
import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

from make import expandable, fragmented, pooled, unsplit
from recorder import MIB, snapshot

path = Path(sys.argv[1]) / "form.bin"


def read(data):
    path.write_bytes(data)
    done = subprocess.run(["willfit", path, "--format=json"], capture_output=True, check=True)
    return json.loads(done.stdout)["snapshot"]["gpus"][0]


whole = snapshot(pooled())
expected = read(pickle.dumps(whole))
for protocol in range(2, 6):
    assert read(pickle.dumps(whole, protocol)) == expected, protocol
    assert read(pickletools.optimize(pickle.dumps(whole, protocol))) == expected, protocol

# A ring buffer may have lost any start. What is live at a moment that it still has stays the same.
for make, lost_at_most, allocated, reserved in (
    (fragmented, 10, 48 * MIB, 80 * MIB),
    (expandable, 8, 40 * MIB, 80 * MIB),
    (unsplit, 6, 20 * MIB + 512 + 1024, 22 * MIB),
):
    for lost in range(lost_at_most + 1):
        data = snapshot(make())
        del data["device_traces"][0][:lost]
        gpu = read(pickle.dumps(data))
        figures = gpu["moment"]["allocated_bytes"], gpu["moment"]["reserved_bytes"]
        assert figures == (allocated, reserved), (make, lost, figures)
        assert not any("disagree" in note for note in gpu["notes"])

# Cut anywhere, it is an error that says so.
data = pickle.dumps(whole)
for length in range(3, len(data), 97):
    path.write_bytes(data[:length])
    done = subprocess.run(["willfit", path], capture_output=True, check=False)
    assert done.returncode == 2 and b"cut short" in done.stderr, done
