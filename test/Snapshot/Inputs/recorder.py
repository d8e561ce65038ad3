"""Writes snapshots as PyTorch lays them out, with each address and size chosen by the test."""

import pickle

MIB = 1 << 20
BASE = 0x7F00_0000_0000
TORCH = "/venv/lib/python3.12/site-packages/torch/"


def frames(*stack):
    """The innermost is first. A text is a function of C++, and the rest are Python's."""
    triples = [("??", 0, each) if isinstance(each, str) else each for each in stack]
    return [{"filename": file, "line": line, "name": name} for file, line, name in triples]


def forward(line, operator="linear", file="/home/me/proj/net.py"):
    return frames(
        "at::_ops::empty_memory_format::call(c10::ArrayRef<long>)",
        f"at::_ops::{operator}::call(at::Tensor const&)",
        (TORCH + "nn/modules/linear.py", 134, "forward"),
        (TORCH + "nn/modules/module.py", 1790, "_call_impl"),
        (file, line, "forward"),
        ("/home/me/proj/train.py", 20, "<module>"),
    )


def backward(node):
    return frames(
        "at::_ops::mm::call(at::Tensor const&, at::Tensor const&)",
        f"torch::autograd::generated::{node}::apply(std::vector<at::Tensor>&&)",
        "torch::autograd::Engine::evaluate_function(std::shared_ptr<GraphTask>&)",
    )


class Gpu:
    """Addresses are offsets from BASE."""

    def __init__(self, index=0):
        self.index, self.segments, self.blocks, self.trace = index, {}, {}, []

    def log(self, action, at, size, stack=(), stream=0, **more):
        place = {"device_free": at} if action == "oom" else {"addr": BASE + at}
        entry = {"action": action, **place, "size": size, "stream": stream}
        self.trace.append({**entry, "time_us": 10 * len(self.trace), "frames": list(stack), **more})

    def segment(self, at, size, stream=0, pool=(0, 0), expandable=False, action="segment_alloc"):
        self.segments[at] = {
            "device": self.index,
            "address": BASE + at,
            "total_size": size,
            "stream": stream,
            "segment_type": "small" if size == 2 * MIB else "large",
            "segment_pool_id": pool,
            "is_expandable": expandable,
        }
        if action:
            self.log(action, at, size, stream=stream)

    def alloc(self, at, requested, stack=(), size=0, **more):
        self.blocks[at] = {
            "address": BASE + at,
            "size": size or -(-requested // 512) * 512,
            "requested_size": requested,
            "state": "active_allocated",
            "frames": list(stack),
        }
        self.log("alloc", at, requested, stack, **more)

    def free(self, at):
        requested = self.blocks.pop(at)["requested_size"]
        self.log("free_requested", at, requested)
        self.log("free_completed", at, requested)

    def oom(self, size, device_free, stack=(), stream=0):
        self.log("oom", device_free, size, stack, stream)

    def final_segments(self):
        for at, segment in sorted(self.segments.items()):
            blocks, last, end = [], at, at + segment["total_size"]
            for start in [*sorted(each for each in self.blocks if at <= each < end), end]:
                if start > last:
                    gap = {"address": BASE + last, "size": start - last, "state": "inactive"}
                    blocks.append({**gap, "requested_size": 0, "frames": []})
                if start < end:
                    blocks.append(dict(self.blocks[start]))
                    last = start + blocks[-1]["size"]
            yield {**segment, "blocks": blocks}


def snapshot(*gpus, **more):
    traces = {gpu.index: gpu.trace for gpu in gpus}
    return {
        "segments": [segment for gpu in gpus for segment in gpu.final_segments()],
        "device_traces": [traces.get(index, []) for index in range(max(traces) + 1)],
        **more,
    }


def dumps(*gpus, **more):
    return pickle.dumps(snapshot(*gpus, **more))
