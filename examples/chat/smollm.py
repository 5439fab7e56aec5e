#!/usr/bin/env python3
"""Chats with SmolLM2-135M, compiled by ropt. Each line of the input is a message."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from llama import Llama
from matrices import TYPES
from tokenizers import Tokenizer

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM = "You are a helpful assistant."
START, END = "<|im_start|>", "<|im_end|>"


def download() -> Path:
    return Path(snapshot_download(REPOSITORY, allow_patterns=["config.json", "tokenizer.json", "model.safetensors"]))


class Chat:
    def __init__(self, folder: Path, kind: str) -> None:
        self.model, self.tokenizer = Llama(folder, kind), Tokenizer.from_file(str(folder / "tokenizer.json"))
        # What the model has not seen yet.
        self.pending = self.encode(f"{START}system\n{SYSTEM}{END}\n")

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text).ids)

    def reply(self, message: str, limit: int, temperature: float) -> Iterator[str]:
        """The pieces of the answer, as they are made."""
        # A marker in the message must not end its turn.
        message = message.replace("<|", "< |")
        self.pending += self.encode(f"{START}user\n{message}{END}\n{START}assistant\n")
        if self.model.length + len(self.pending) + limit > self.model.capacity:
            raise SystemExit(f"error: a chat may have at most {self.model.capacity} tokens")
        ending, piece = self.encode(f"{END}\n"), list[int]()
        for _ in range(limit):
            logits = self.model.append(self.pending)[0]
            token = int(
                (logits + temperature * np.random.gumbel(size=logits.shape) if temperature else logits).argmax()
            )
            self.pending = [] if token == ending[0] else [token]
            if not self.pending:
                break
            piece.append(token)
            # A character may take several tokens.
            if not (text := self.tokenizer.decode(piece)).endswith("\ufffd"):
                piece.clear()
                yield text
        self.pending += ending


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--type", choices=TYPES, default="int8", help="of the weights")
    parser.add_argument("--folder", type=Path, help="with another model of the Llama family that has SmolLM2's markers")
    parser.add_argument("--tokens", type=int, default=256, help="the most in one answer")
    parser.add_argument("--temperature", type=float, default=0, help="0 always takes the likeliest token")
    args = parser.parse_args()
    chat = Chat(args.folder or download(), args.type)
    print("Type a message, or Ctrl-D to end.", file=sys.stderr)
    for message in filter(None, map(str.strip, sys.stdin)):
        for piece in chat.reply(message, args.tokens, args.temperature):
            print(piece, end="", flush=True)
        print("\n", flush=True)


if __name__ == "__main__":
    main()
