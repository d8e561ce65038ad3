#!/usr/bin/env python3
"""Runs the jobs that `gpu.py plan` wrote on a GPU, many processes at a time.

    gpu_record.py JOBS... -o RESULTS.xz [--seconds N] [--processes N] [--device cpu]

It needs PyTorch, transformers, peft and nvidia-ml-py, but not willfit's program. A job has a fresh
process unless it `shares` one. Each result is its job's id, figures and events, as a line of JSON.
"""

import argparse
import contextlib
import gc
import importlib
import json
import lzma
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path
from typing import Any

import measure
import torch
from gpu_convolutions import workspaces_of
from willfit._measure.configs import loop_of_config
from willfit._measure.exported import materialize
from willfit._measure.gpu import statistic
from willfit._measure.host import shortage_in
from willfit._measure.steps import Loop, loop_of

Json = dict[str, Any]
MIB = 1 << 20
JOBS_IN_A_PROCESS, LARGE_JOBS_IN_A_PROCESS = 120, 12
# What a process may take beside its allocator, and in it if nothing is predicted.
CONTEXT_MIB = 1000
SHARED_MIB = 3800


def context_bytes() -> int | None:
    import pynvml

    pynvml.nvmlInit()
    for each in pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(0)):
        if each.pid == os.getpid() and each.usedGpuMemory:
            return each.usedGpuMemory - statistic("reserved_bytes.all.current")
    return None


def make_loop(job: Json, device: str) -> Loop:
    settings = job["settings"]
    torch.backends.cudnn.allow_tf32 = job.get("tf32", True)
    torch.backends.cudnn.benchmark = settings["cudnn_benchmark"]
    torch.backends.cuda.enable_cudnn_sdp(settings["torch_version"] != "2.10")
    if "config" in job:
        inputs = [{"name": "input_ids", "shape": [settings["batch"], settings["seq"]]}]
        plan = {"settings": settings, "inputs": inputs, "trusted_folder": ""}
        return loop_of_config(job["config"], plan | {"parameter_bytes": 1 << 40}, device)
    exported = measure.load_exported(job["exported"])
    if "file" in job:
        with torch.device("meta"):
            model = exported.make_model()
        exported.make_model = lambda **_: materialize(model, device)
    return loop_of(exported, settings, device)


def run_scenario(job: Json, device: str, result: Json) -> None:
    is_cuda = device == "cuda"
    keeps_trace = is_cuda and ("room_mib" in job or not job.get("shares"))
    if keeps_trace:
        torch.cuda.memory._record_memory_history("all", context=None, stacks="python")
    try:
        loop = make_loop(job, device)
        for _ in range(loop.runs_to_settle + bool(job["settings"]["compile"])):
            loop.run()
    finally:
        result["measured"] = figures = {
            f"{name}_bytes": statistic(f"{name}_bytes.all.peak")
            for name in ("allocated", "reserved")
        }
        if keeps_trace:
            trace = torch.cuda.memory._snapshot()["device_traces"][0]
            torch.cuda.memory._record_memory_history(None)
            result["trace"] = [
                (each["action"], each.get("addr"), each["size"])
                for each in trace
                if each["action"] != "free_requested"
            ]
            torch.cuda.synchronize()
        if is_cuda and not job.get("shares"):
            figures["context_bytes"] = context_bytes()
    if "room_mib" not in job and "reduce-overhead" not in str(job["settings"]["compile"]):
        loop.forget()
        found = loop.measure()
        figures |= found.figures
        events = found.with_scratch or found.events
        result["events"] = [(e.size, e.phase, e.where, e.live, e.is_scratch) for e in events]


def run_job(job: Json, device: str) -> Json:
    result: Json = {"id": job["id"]}
    start, refusals = time.time(), statistic("num_ooms")
    try:
        if "room_mib" in job and device == "cuda":
            total = torch.cuda.mem_get_info()[1]
            torch.cuda.set_per_process_memory_fraction(min(1.0, job["room_mib"] * MIB / total))
        if "convolution" in job:
            result["measured"] = workspaces_of(job["convolution"], device)
        else:
            run_scenario(job, device, result)
    except Exception as error:
        result["out_of_memory" if shortage_in(error) else "error"] = traceback.format_exc()[-900:]
    return result | {"refusals": statistic("num_ooms") - refusals, "seconds": time.time() - start}


def work(jobs: list[Json], device: str, path: Path) -> None:
    if options := jobs[0].get("settings", {}).get("allocator"):
        torch._C._accelerator_setAllocatorSettings(options)
    gc.freeze()
    with path.open("a") as out:
        for job in jobs:
            signal.alarm(40 if job.get("shares") else 240)
            print(json.dumps(run_job(job, device)), file=out, flush=True)
            gc.collect()
            if device == "cuda":
                # This raises, and so ends the process, if the job has broken its context.
                torch.cuda.synchronize()
                torch._C._cuda_clearCublasWorkspaces()
                torch.cuda.empty_cache()
                torch.cuda.reset_peak_memory_stats()


def need_of(jobs: list[Json]) -> int:
    most = max(job.get("room_mib", job.get("need_mib", SHARED_MIB)) for job in jobs)
    return most + CONTEXT_MIB


def free_mib() -> int:
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.free", "--format=csv,noheader,nounits"]
    return int(subprocess.check_output(query))


def batches_of(jobs: list[Json]) -> list[list[Json]]:
    """The jobs of each process, which all have the same room."""
    batches = [[job] for job in jobs if not job.get("shares")]
    for room in sorted({job.get("room_mib", 0) for job in jobs}, reverse=True):
        shared = [job for job in jobs if job.get("shares") and job.get("room_mib", 0) == room]
        count = -(-len(shared) // (LARGE_JOBS_IN_A_PROCESS if room else JOBS_IN_A_PROCESS))
        batches += [shared[first::count] for first in range(count)]
    return batches


def run_all(jobs: list[Json], options: argparse.Namespace, folder: Path) -> None:
    waiting = batches_of(jobs)
    running: dict[int, list[Json]] = {}
    card = free_mib() if options.device == "cuda" else 0
    deadline = time.time() + options.seconds
    while (waiting or running) and time.time() < deadline:
        room = card - sum(map(need_of, running.values()))
        batch = next((each for each in waiting if need_of(each) <= room or not running), None)
        if batch and len(running) < options.processes:
            waiting.remove(batch)
            if not (child := os.fork()):
                with contextlib.suppress(BaseException):
                    work(batch, options.device, folder / str(os.getpid()))
                os._exit(0)
            running[child] = batch
        elif child := os.waitpid(-1, os.WNOHANG)[0]:
            batch, lines = running.pop(child), (folder / str(child)).read_text().splitlines()
            # A job that ended its process without a word is not tried again.
            done = len(lines) + (not lines or "error" not in json.loads(lines[-1]))
            waiting += [batch[done:]] * (done < len(batch))
        else:
            time.sleep(0.02)
    for child in running:
        os.kill(child, signal.SIGKILL)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("jobs", type=Path, nargs="+")
    parser.add_argument("-o", dest="output", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=3600, help="when to give up on the rest")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    jobs = [json.loads(line) for path in options.jobs for line in path.read_text().splitlines()]
    # Each process is forked with these loaded, and CUDA not yet started.
    for name in (
        "torch._dynamo",
        "torch._inductor.compile_fx",
        "transformers.modeling_utils",
        "peft",
    ):
        importlib.import_module(name)
    with tempfile.TemporaryDirectory() as folder:
        run_all(jobs, options, Path(folder))
        texts = [path.read_text() for path in Path(folder).iterdir()]
    lines = [line for text in texts for line in text.splitlines(True) if line.endswith("\n")]
    options.output.write_bytes(lzma.compress("".join(lines).encode(), preset=1))
    failed = [each for each in map(json.loads, lines) if "error" in each]
    print(f"{len(lines)} of {len(jobs)} jobs ran, and {len(failed)} failed", file=sys.stderr)


if __name__ == "__main__":
    main()
