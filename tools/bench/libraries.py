"""Libraries that import onnxruntime themselves, from end to end: on ONNX Runtime, and after cntk.onnxruntime.install().

    PYTHONPATH=build/python python tools/bench/libraries.py FOLDER [NAME...]

It needs onnxruntime, sentence-transformers, optimum-onnx, piper-tts, rapidocr_onnxruntime and silero-vad. Models come
from Hugging Face, and their exports are kept in FOLDER. Every session gets one thread, and the time is the processor's.
"""

import argparse
import functools
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

Job = Callable[[], Any]
TEXT = "The old lighthouse keeper climbed the stairs every evening, although no ship had passed for years."
ROUNDS = 3


def speech(seconds: int) -> np.ndarray:
    """A hum that comes and goes, at 16 kHz."""
    times = np.arange(16000 * seconds) / 16000
    hum = sum(np.sin(2 * np.pi * 140 * overtone * times) / overtone for overtone in range(1, 9))
    return np.asarray(0.2 * hum * np.maximum(np.sin(3 * times), 0), np.float32)


def exported(kind: Any, name: str, folder: Path) -> Any:
    import torch

    if not (path := folder / name.split("/")[1]).exists():
        with mock.patch("torch.onnx.export", functools.partial(torch.onnx.export, dynamo=False)):
            kind.from_pretrained(name, export=True).save_pretrained(path)
    return kind.from_pretrained(path)


def sentence_transformers(folder: Path) -> Job:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(
        "Xenova/all-MiniLM-L6-v2", backend="onnx", model_kwargs={"file_name": "onnx/model.onnx"}
    )
    return lambda: model.encode([TEXT[: 30 + i] for i in range(64)])


def t5(folder: Path) -> Job:
    from optimum.onnxruntime import ORTModelForSeq2SeqLM
    from transformers import AutoTokenizer

    model = exported(ORTModelForSeq2SeqLM, "google-t5/t5-small", folder)
    tokenizer = AutoTokenizer.from_pretrained("google-t5/t5-small")
    return lambda: model.generate(
        **tokenizer(f"translate English to German: {TEXT}", return_tensors="pt"), max_length=40
    )


def whisper(folder: Path) -> Job:
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
    from transformers import AutoProcessor

    model = exported(ORTModelForSpeechSeq2Seq, "openai/whisper-tiny", folder)
    processor = AutoProcessor.from_pretrained("openai/whisper-tiny")
    options = {"language": "en", "min_new_tokens": 20, "max_new_tokens": 20}
    return lambda: model.generate(**processor(speech(5), sampling_rate=16000, return_tensors="pt"), **options)


def piper(folder: Path) -> Job:
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    stem = "en/en_US/ljspeech/medium/en_US-ljspeech-medium"
    voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", stem + end) for end in (".onnx", ".onnx.json")))
    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return lambda: np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(TEXT, without_noise)])


def rapidocr(folder: Path) -> Job:
    import cv2
    from rapidocr_onnxruntime import RapidOCR

    page = np.full((480, 640, 3), 255, np.uint8)
    for line in range(4):
        cv2.putText(page, TEXT[25 * line :][:25], (20, 80 + 100 * line), cv2.FONT_HERSHEY_SIMPLEX, 1.2, (0, 0, 0), 2)
    reader = RapidOCR()
    return lambda: list("".join(text for _, text, _ in reader(page)[0]).encode())


def silero(folder: Path) -> Job:
    import torch
    from silero_vad import load_silero_vad

    model, audio = load_silero_vad(onnx=True), torch.from_numpy(speech(30))
    return lambda: model.audio_forward(audio, 16000)


JOBS = {job.__name__: job for job in (sentence_transformers, t5, whisper, piper, rapidocr, silero)}


def measure(name: str, folder: Path, runtime: str) -> None:
    if runtime == "cntk":
        import cntk.onnxruntime

        cntk.onnxruntime.install()
    import onnxruntime
    import torch

    torch.set_num_threads(1)
    construct = onnxruntime.InferenceSession.__init__

    def on_one_thread(self: Any, path: Any, sess_options: Any = None, *more: Any, **named: Any) -> None:
        sess_options = sess_options or onnxruntime.SessionOptions()
        sess_options.intra_op_num_threads = 1
        construct(self, path, sess_options, *more, **named)

    with mock.patch.object(onnxruntime.InferenceSession, "__init__", on_one_thread):
        job = JOBS[name](folder)
    result, seconds = job(), []
    for _ in range(ROUNDS):
        start = time.process_time()
        job()
        seconds.append(time.process_time() - start)
    np.savez(folder / f"{name}.{runtime}.npz", result=np.asarray(result, np.float64), seconds=min(seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(JOBS))
    parser.add_argument("--runtime", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    if arguments.runtime:
        return measure(arguments.names[0], arguments.folder, arguments.runtime)
    print("| library | ONNX Runtime, ms | ours, ms | times as fast | largest difference |\n|---|--:|--:|--:|--:|")
    for name in arguments.names or JOBS:
        for runtime in ("onnxruntime", "cntk"):
            subprocess.run([sys.executable, __file__, arguments.folder, name, "--runtime", runtime], check=True)
        theirs, ours = (np.load(arguments.folder / f"{name}.{runtime}.npz") for runtime in ("onnxruntime", "cntk"))
        is_alike = ours["result"].shape == theirs["result"].shape
        gap = np.abs(ours["result"] - theirs["result"]).max() if is_alike else np.inf
        times = (
            f"{theirs['seconds'] * 1e3:.0f} | {ours['seconds'] * 1e3:.0f} | {theirs['seconds'] / ours['seconds']:.2f}"
        )
        print(f"| {name} | {times} | {gap:.1g} |", flush=True)


if __name__ == "__main__":
    main()
