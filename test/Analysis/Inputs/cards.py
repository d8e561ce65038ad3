import json
import subprocess
import sys

import willfit

listed = subprocess.check_output(["willfit", "devices", "--format=json"])
batches = willfit.max_batches(sys.argv[1])
assert set(batches) == {each["name"] for each in json.loads(listed)["devices"]}
for name, batch in batches.items():
    assert batch == willfit.max_batch(sys.argv[1], device=name), name
