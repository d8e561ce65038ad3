"""Writes small snapshots, good and bad: make.py FOLDER"""

import collections
import gzip
import io
import pickle
import sys
import zipfile
from pathlib import Path

from recorder import MIB, TORCH, Gpu, backward, dumps, forward, frames, snapshot


def fragmented(request=30 * MIB, device_free=2 * MIB, index=0):
    """Two segments of 40 MiB, each left with 24 in use."""
    gpu = Gpu(index)
    for at in (0, 40 * MIB):
        gpu.segment(at, 40 * MIB)
        gpu.alloc(at, 40 * MIB, forward(5))
    gpu.free(0)
    gpu.free(40 * MIB)
    gpu.alloc(0, 24 * MIB - 100, forward(7))
    gpu.alloc(40 * MIB, 24 * MIB, backward("AddmmBackward0"))
    if request:
        gpu.oom(request, device_free, forward(9, "add_Tensor"))
    return gpu


def checkered():
    """Every other 5 MiB is free, which no kind of segment mends."""
    gpu = Gpu()
    for at in range(0, 40 * MIB, 5 * MIB):
        if at % (20 * MIB) == 0:
            gpu.segment(at, 20 * MIB)
        gpu.alloc(at, 5 * MIB, forward(5))
    for at in range(0, 40 * MIB, 10 * MIB):
        gpu.free(at)
    gpu.oom(12 * MIB, MIB)
    return gpu


def unsplit():
    """A request of 19.5 MiB takes a whole segment of 20, which is gone by the end."""
    gpu = Gpu()
    gpu.segment(0, 2 * MIB)
    gpu.alloc(0, 100, forward(1))
    gpu.segment(2 * MIB, 20 * MIB)
    gpu.alloc(2 * MIB, 39 * MIB // 2, forward(2), size=20 * MIB)
    gpu.alloc(512, 1000, forward(3))
    gpu.free(2 * MIB)
    del gpu.segments[2 * MIB]
    gpu.log("segment_free", 2 * MIB, 20 * MIB)
    gpu.log("snapshot", 0, 0)
    return gpu


def expandable():
    """Five pages are mapped in two goes, and the second and third are unmapped."""
    gpu = Gpu()
    gpu.log("segment_map", 0, 60 * MIB)
    gpu.alloc(0, 10 * MIB, forward(1))
    gpu.alloc(10 * MIB, 50 * MIB - 512, forward(2))
    gpu.log("segment_map", 60 * MIB, 40 * MIB)
    gpu.alloc(60 * MIB - 512, 30 * MIB, forward(3))
    gpu.free(10 * MIB)
    gpu.log("segment_unmap", 20 * MIB, 20 * MIB)
    gpu.segment(0, 20 * MIB, expandable=True, action=None)
    gpu.segment(40 * MIB, 60 * MIB, expandable=True, action=None)
    gpu.oom(45 * MIB, MIB)
    return gpu


def pooled():
    """30 MiB are free on another stream, 12 in a graph's pool, and 4 wait for a stream."""
    gpu = Gpu()
    gpu.segment(0, 20 * MIB)
    gpu.alloc(0, 14 * MIB, forward(1))
    gpu.alloc(14 * MIB, 4 * MIB, forward(2))
    gpu.log("free_requested", 14 * MIB, 4 * MIB)
    gpu.blocks[14 * MIB]["state"] = "active_pending_free"
    gpu.segment(20 * MIB, 40 * MIB, stream=0x5600_0000_0010)
    gpu.alloc(20 * MIB, 10 * MIB, forward(3))
    gpu.segment(60 * MIB, 20 * MIB, pool=(1, 0))
    gpu.alloc(60 * MIB, 8 * MIB, forward(4))
    gpu.oom(16 * MIB, MIB)
    return gpu


def purposes():
    """A block for each kind of stack, the largest first."""
    main = ("/home/me/proj/train.py", 30, "<module>")
    step = (TORCH + "optim/optimizer.py", 517, "wrapper")
    llama = ("/venv/lib/python3.12/site-packages/transformers/llama.py", 81, "forward")
    stacks = [
        frames((TORCH + "optim/adam.py", 178, "_init_group"), step, main),
        forward(7) + frames(step),
        frames("at::_ops::silu::call(at::Tensor const&)", llama, main),
        forward(8)[:-1] + frames((TORCH + "utils/checkpoint.py", 1555, "recompute_fn")),
        [],
        frames((TORCH + "nn/modules/module.py", 930, "_apply"), ("C:\\proj\\load.py", 3, "main")),
        frames("at::cuda::getCurrentCUDABlasHandle()") + backward("MmBackward0"),
        frames(("<ipython-input-4-0c1d>", 2, "<module>")),
    ]
    gpu = Gpu()
    gpu.segment(0, 200 * MIB)
    for number, stack in enumerate(stacks):
        gpu.alloc(20 * MIB * number, (10 - number) * MIB, stack, user_metadata="epoch 3")
    marks = [("START", 75), ("END", 85)]
    name = {"name": "Optimizer.step#SGD.step", "device": 0}
    return dumps(gpu, external_annotations=[{**name, "stage": s, "time_us": t} for s, t in marks])


def old_layout():
    """A bare list, whose blocks have a history and no address."""
    segments = snapshot(fragmented(request=0))["segments"]
    for block in (block for segment in segments for block in segment["blocks"]):
        names = {"addr": "address", "real_size": "requested_size", "frames": "frames"}
        block["history"] = [{old: block.pop(new) for old, new in names.items()}]
    return pickle.dumps(segments, protocol=2)


def hostile():
    gpu = Gpu()
    gpu.segment(0, 20 * MIB)
    file = '=cmd|\x1b[31m<script>alert(1)<\\script>"&,\u202e\udcff.py'
    stack = frames((file, 1, "</script><img src=x>\n{{data}}"))
    gpu.alloc(0, 4 * MIB, stack)
    gpu.log("oom", MIB, 1 << 62, stack, user_metadata="<b>\x1b]0;")
    return dumps(gpu, allocator_settings={"PYTORCH_CUDA_ALLOC_CONF": "<b>\x07"})


def archived(name):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as file:
        file.writestr(name, pickle.dumps({}))
    return data.getvalue()


def repeated():
    """A million blocks in a few kilobytes."""
    block = {"size": 0, "state": "inactive"}
    return pickle.dumps([{"address": 0, "total_size": 0, "blocks": [block] * 1000}] * 1000)


def changed(change):
    data = snapshot(fragmented())
    change(data)
    return pickle.dumps(data)


def files():
    caught = fragmented()
    caught.alloc(24 * MIB, 2 * MIB, forward(11))
    yield from {
        "fragmented": dumps(fragmented()),
        "need": dumps(fragmented(request=50 * MIB)),
        "capped": dumps(fragmented(device_free=4096 * MIB)),
        "caught": dumps(caught),
        "checkered": dumps(checkered()),
        "unsplit": dumps(unsplit()),
        "expandable": dumps(expandable()),
        "pooled": dumps(pooled()),
        "two": dumps(fragmented(request=0), fragmented(index=2)),
        "purposes": purposes(),
        "no-history": changed(lambda data: data.pop("device_traces")),
        "old": old_layout(),
        "hostile": hostile(),
        "paused": changed(lambda data: data["device_traces"][0].pop(4 + 1)),
        "empty": b"",
        "cut": dumps(fragmented())[:700],
        "code": b"\x80\x02cbuiltins\nopen\nX\x03\0\0\0ranX\x01\0\0\0w\x86R.",
        "class": pickle.dumps(collections.Counter("a")),
        "tensor": b"\x80\x02}X\x01\0\0\0wctorch._utils\n_rebuild_tensor_v2\n",
        "legacy": pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2) + b"more",
        "zipped": archived("model/data.pkl"),
        "gzipped": gzip.compress(dumps(fragmented())),
        "text": pickle.dumps(snapshot(fragmented()), protocol=0),
        "other": pickle.dumps({"loss": [0.5, b"x", {1}, frozenset([2]), (1, 2, 3), 1 << 99, None]}),
        "unused": pickle.dumps({"segments": [], "device_traces": [[]]}),
        "deep": b"\x80\x02" + b"(" * 200,
        "memo": b"\x80\x02]r\xff\xff\xff\xff.",
        "cycle": b"\x80\x04}\x94\x8c\x08segments]\x94h\x01as.",
        "repeated": repeated(),
        "negative": changed(lambda data: data["device_traces"][0][1].update(size=-1)),
        "overlap": changed(lambda data: data["segments"][0].update(total_size=MIB)),
    }.items()


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files():
        (folder / f"{name}.pickle").write_bytes(data)
