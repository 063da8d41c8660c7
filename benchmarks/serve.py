"""Clips a second over HTTP, against SmolVLM2-256M called directly and against reelcap in one process.

REELCAP_BENCHMARK_MODEL names a model folder, and REELCAP_TEST_DATA a folder with `msvd/clips`.
SmolVLM2 needs the `label` extra.
"""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import torch

from benchmarks.timing import rate
from captioning.device import gains_from_bf16
from captioning.model_folder import read_manifest
from captioning.video.frames import sample_frames
from captioning.vlm import PROMPT
from cluster.library import FileCaptioner
from reelcap.commands.serve import running_server

BASELINE = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
CLIPS = 3
REQUESTS = 60
CLIENTS_A_CORE = 3


def run() -> dict:
    model, data = os.environ.get("REELCAP_BENCHMARK_MODEL"), os.environ.get("REELCAP_TEST_DATA")
    if not model or not data:
        sys.exit(__doc__)
    every = sorted(map(str, Path(data, "msvd/clips").iterdir()))
    clips = every[:: len(every) // CLIPS][:CLIPS]
    captions, in_process = in_one_process(model, clips)
    served = over_http(model, clips, captions)
    return served | {
        "in_process": in_process,
        "share_of_in_process": served["ours"] / in_process,
        **smolvlm(clips),
        "unit": "clips/s",
    }


def in_one_process(model: str, clips: list[str]) -> tuple[list[str], float]:
    """The faster of a plain loop and `reelcap caption`'s way, which decodes while the model runs."""
    files = FileCaptioner(model, read_manifest(model).identity, segments=False, threads=2)
    loop = rate(lambda: list(map(files.captioner.caption, clips)), len(clips), repeats=2)
    overlapped = rate(lambda: list(files.caption(clips * 3)), len(clips) * 3, repeats=1)
    files.decoders.close()
    return list(map(files.captioner.caption, clips)), max(loop, overlapped)


def over_http(model: str, clips: list[str], captions: list[str]) -> dict[str, float]:
    """With the replicas that the defaults reach under load. The clients share their cores."""
    uploads, cores = [Path(clip).read_bytes() for clip in clips], os.cpu_count() or 1
    replicas = min(cores, 8)
    with (
        running_server(model, settings={"min_replicas": replicas}) as (url, _),
        httpx.Client(base_url=url, timeout=120, trust_env=False) as client,
        ThreadPoolExecutor(CLIENTS_A_CORE * replicas) as clients,
    ):

        def latency_s(number: int) -> float:
            reply = client.post("/v1/captions", files={"video": uploads[number % len(clips)]})
            assert reply.raise_for_status().json()["caption"] == captions[number % len(clips)]
            return reply.elapsed.total_seconds()

        list(clients.map(latency_s, range(10 * replicas)))
        start = time.perf_counter()
        loaded = list(clients.map(latency_s, range(REQUESTS)))
        ours = REQUESTS / (time.perf_counter() - start)
        alone = list(map(latency_s, range(2 * len(clips))))
    p50, p99 = np.percentile(loaded, [50, 99]).tolist()
    return {"ours": ours, "p50_s": p50, "p99_s": p99, "p50_alone_s": float(np.median(alone))}


def smolvlm(clips: list[str]) -> dict:
    from transformers import AutoModelForImageTextToText, AutoProcessor

    dtype = torch.bfloat16 if gains_from_bf16(torch.device("cpu")) else torch.float32
    processor = AutoProcessor.from_pretrained(BASELINE, do_image_splitting=False)
    network = AutoModelForImageTextToText.from_pretrained(BASELINE, dtype=dtype).eval()

    def caption(clip: str) -> str:
        frames = list(sample_frames(clip, 4, 512).pixels[:, 0])
        content = [*[{"type": "image"}] * len(frames), {"type": "text", "text": PROMPT}]
        text = processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True
        )
        inputs = processor(text=text, images=[frames], return_tensors="pt").to(dtype)
        assert inputs["pixel_values"].shape[1] == len(frames)  # one tile a frame, as for its own video input
        tokens = network.generate(**inputs, do_sample=False, max_new_tokens=20)
        return processor.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True).strip()

    caption(clips[0])
    start = time.perf_counter()
    for clip in clips:
        print(f"SmolVLM2 on {Path(clip).name}: {caption(clip)}", file=sys.stderr)
    return {"baseline": len(clips) / (time.perf_counter() - start), "baseline_dtype": str(dtype)}
