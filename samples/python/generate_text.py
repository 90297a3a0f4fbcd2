"""Answers a question with a published chat model, a token at a time.

    optimum-cli export onnx --model HuggingFaceTB/SmolLM2-135M-Instruct --task text-generation-with-past smollm2
    python generate_text.py smollm2 "Why is the sky blue?"

The folder holds model.onnx and tokenizer.json. It needs the package `tokenizers`.
"""

import argparse
from pathlib import Path

from cntk.streaming import Decoder
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

# SmolLM2 and Qwen mark the turns of a chat so.
TURN, END = "<|im_start|>", "<|im_end|>"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("question")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tokens", type=int, default=200, help="at most so many")
    options = parser.parse_args()

    tokenizer, text = Tokenizer.from_file(str(options.folder / "tokenizer.json")), DecodeStream()
    decoder = Decoder(options.folder / "model.onnx", options.device)
    state = decoder.new_state()
    tokens = tokenizer.encode(f"{TURN}user\n{options.question}{END}\n{TURN}assistant\n").ids
    for _ in range(options.tokens):
        (scores,) = decoder.run({"input_ids": [tokens]}, [state])["logits"]
        tokens = [int(scores[-1].argmax())]
        if tokens[0] == tokenizer.token_to_id(END):
            break
        print(text.step(tokenizer, tokens[0]) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
