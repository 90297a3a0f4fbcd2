"""Whisper-tiny and T5-small with seeded weights, from the encoder's input to the last token, through Python.

PYTHONPATH=build/python python3 tools/bench/encoder_decoders.py FOLDER [--gpu]

It needs PyTorch, transformers and onnxscript, and keeps its exports in FOLDER. On a CPU the peer is ONNX Runtime on the
same files. On a GPU it is transformers' `generate` in eager PyTorch, and both are in FP16.
"""

import argparse
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cntk.onnxruntime
import numpy as np
import onnxruntime
import torch
import transformers
from cntk.streaming import Decoder
from transformers import DynamicCache, EncoderDecoderCache

TOKENS = 48
Job = Callable[[], list[int]]


class Part(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, network: Any, function: Callable[..., Any]) -> None:
        super().__init__()
        self.network, self.function = network, function

    def forward(self, *inputs: Any) -> Any:
        return self.function(self.network, *inputs)


def flat(cache: Any) -> list[Any]:
    return [part for layer in cache.layers for part in (layer.keys, layer.values)]


def filled(parts: Any) -> Any:
    cache = DynamicCache()
    for layer in range(len(parts) // 2):
        cache.update(parts[2 * layer], parts[2 * layer + 1], layer)
    return cache


def encode(network: Any, source: Any) -> list[Any]:
    """The keys and values that each layer of the decoder makes of the source."""
    start = torch.zeros((1, 1), dtype=torch.long)
    return flat(network(source, decoder_input_ids=start, use_cache=True).past_key_values.cross_attention_cache)


def decode(network: Any, tokens: Any, mask: Any, positions: Any, *caches: Any) -> list[Any]:
    pasts, sources = caches[: len(caches) // 2], caches[len(caches) // 2 :]
    cache = EncoderDecoderCache(filled(pasts), filled(sources))
    unread = sources[0].transpose(1, 2).flatten(2)
    more = {"decoder_position_ids": positions} if network.config.model_type == "whisper" else {}
    result = network(
        encoder_outputs=(unread,),
        decoder_input_ids=tokens,
        decoder_attention_mask=mask,
        past_key_values=cache,
        use_cache=True,
        **more,
    )
    return [result.logits.argmax(-1), *flat(cache.self_attention_cache)]


def export(network: Any, source: Any, folder: Path) -> None:
    sources = encode(network, source)
    numbers = range(len(sources))
    names = [f"source.{i}" for i in numbers]
    torch.onnx.export(
        Part(network, encode).eval(),
        (source,),
        folder / "encoder.onnx",
        input_names=["x"],
        output_names=names,
        verbose=False,
    )
    past, total = torch.export.Dim("past", max=400), torch.export.Dim("total", max=401)
    pasts = [torch.zeros_like(each[:, :, :5]) for each in sources]
    integers = [torch.ones((1, count), dtype=torch.long) for count in (1, 6, 1)]
    torch.onnx.export(
        Part(network, decode).eval(),
        (*integers, *pasts, *sources),
        folder / "decoder.onnx",
        input_names=["input_ids", "attention_mask", "position_ids", *(f"past.{i}" for i in numbers), *names],
        output_names=["best", *(f"present.{i}" for i in numbers)],
        dynamic_shapes=((None, {1: total}, None, *[{2: past} for _ in pasts], *[None for _ in sources]),),
        verbose=False,
    )


def encoding(session: Any, source: Any) -> dict[str, Any]:
    return dict(zip([port.name for port in session.get_outputs()], session.run(None, {"x": source}), strict=True))


def feeding_back(sessions: list[Any], source: Any) -> Job:
    encoder, decoder = sessions
    wanted = [port.name for port in decoder.get_inputs()]

    def job() -> list[int]:
        feed, tokens = encoding(encoder, source), [0]
        pasts = [each[:, :, :0] for each in feed.values()]
        for length in range(TOKENS):
            feed |= {f"past.{i}": past for i, past in enumerate(pasts)}
            feed |= {"input_ids": np.array([tokens[-1:]]), "position_ids": np.array([[length]])}
            feed["attention_mask"] = np.ones((1, length + 1), np.int64)
            best, *pasts = decoder.run(None, {name: feed[name] for name in wanted})
            tokens.append(int(best[0, 0]))
        return tokens

    return job


def streaming(encoder: Any, decoder: Decoder, source: Any) -> Job:
    def job() -> list[int]:
        once, tokens, states = encoding(encoder, source), [0], [decoder.new_state()]
        for _ in range(TOKENS):
            tokens.append(int(decoder.run({"input_ids": [tokens[-1:]], **once}, states)["best"][0].item()))
            once = {}
        return tokens

    return job


def in_pytorch(network: Any, source: Any) -> Job:
    network = network.half().cuda()
    settings = transformers.GenerationConfig(min_new_tokens=TOKENS, max_new_tokens=TOKENS, decoder_start_token_id=0)

    def job() -> list[int]:
        x = (source.half() if source.is_floating_point() else source).cuda()
        return list(transformers.GenerationMixin.generate(network, x, settings)[0].tolist())

    return job


def jobs_for(kind: str, options: argparse.Namespace) -> dict[str, Job]:
    torch.manual_seed(0)
    maker = transformers.AutoModelForSpeechSeq2Seq if kind == "whisper" else transformers.AutoModelForSeq2SeqLM
    network = maker.from_config(transformers.AutoConfig.for_model(kind)).eval()
    source = torch.randn(1, 80, 3000) if kind == "whisper" else torch.randint(5, 30000, (1, 64))
    folder = options.folder / kind
    if not (folder / "decoder.onnx").exists():
        folder.mkdir(parents=True, exist_ok=True)
        export(network, source, folder)

    def sessions(runtime: Any, provider: Any) -> list[Any]:
        settings = runtime.SessionOptions()
        settings.intra_op_num_threads = options.threads
        return [
            runtime.InferenceSession(folder / f"{part}.onnx", settings, [provider]) for part in ("encoder", "decoder")
        ]

    cpu = "CPUExecutionProvider"
    ours = sessions(cntk.onnxruntime, ("CUDAExecutionProvider", {"precision": "fp16"}) if options.gpu else cpu)
    decoder = Decoder(folder / "decoder.onnx", *(("gpu", "fp16") if options.gpu else ("cpu", "fp32")), options.threads)
    x = source.numpy()
    peer = in_pytorch(network, source) if options.gpu else feeding_back(sessions(onnxruntime, cpu), x)
    return {"the peer": peer, "fed back": feeding_back(ours, x), "states": streaming(ours[0], decoder, x)}


def report(kind: str, jobs: dict[str, Job]) -> None:
    tokens = [job() for job in jobs.values()]
    times = np.min([[timeit.timeit(job, number=1) for job in jobs.values()] for _ in range(5)], axis=0)
    for name, own, seconds in zip(jobs, tokens, times, strict=True):
        equal = sum(a == b for a, b in zip(own[1:], tokens[0][1:], strict=True))
        print(
            f"| {kind} | {name} | {seconds * 1000:.1f} | {times[0] / seconds:.2f} | {equal} of {TOKENS} |", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    print("| model | runtime | ms | times as fast | equal tokens |\n|---|---|--:|--:|--:|")
    for kind in "whisper", "t5":
        report(kind, jobs_for(kind, options))


if __name__ == "__main__":
    main()
