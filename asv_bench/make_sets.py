"""Build the six vector sets that the speed targets are stated on, each as FOLDER/NAME.npz.

A file holds float32 `base` and 1000 `queries` that are not drawn from it. The sources are Debian packages, which are
downloaded and unpacked but not installed, so this needs apt-get and dpkg but not root.

sift and minilm also need: pip install opencv-python-headless onnxruntime huggingface_hub "tokenizers==0.22.*"
mpnet and e5 need: pip install torch transformers
"""

import argparse
import gzip
import itertools
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

Split = tuple[np.ndarray, np.ndarray]

QUERIES = 1000
PHOTOGRAPH_PACKAGES = (
    "lomiri-wallpapers-16.04",
    "lomiri-wallpapers-20.04",
    "mate-backgrounds",
    "plasma-workspace-wallpapers",
    "ukui-wallpapers",
)
LONGEST_SIDE = 2560
LONGEST_TEXT = 24  # tokens
MINILM = "Xenova/all-MiniLM-L6-v2"
MPNET = "sentence-transformers/all-mpnet-base-v2"
E5 = "intfloat/e5-small-v2"


@contextmanager
def unpacked(*packages: str) -> Iterator[Path]:
    with TemporaryDirectory() as folder:
        subprocess.run(["apt-get", "download", *packages], cwd=folder, check=True)
        for archive in sorted(Path(folder).glob("*.deb")):
            subprocess.run(["dpkg", "--extract", archive, Path(folder, "root")], check=True)
        yield Path(folder, "root/usr/share")


def shuffled(rows: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).permutation(rows)


def held_out(rows: np.ndarray) -> Split:
    queries, base = np.split(shuffled(rows).astype(np.float32), [QUERIES])
    return base, queries


def fashion() -> Split:
    """The pixels of Fashion-MNIST, by Zalando Research: 60,000 x 784."""
    with unpacked("dataset-fashion-mnist") as share:
        files = (share / f"datasets/fashion-mnist/{part}-images-idx3-ubyte.gz" for part in ("train", "t10k"))
        train, test = (np.frombuffer(gzip.decompress(file.read_bytes())[16:], np.uint8) for file in files)
    return train.reshape(-1, 28 * 28).astype(np.float32), test.reshape(-1, 28 * 28)[:QUERIES].astype(np.float32)


def largest_renditions(share: Path) -> list[Path]:
    """One file for each photograph. Plasma keeps a picture's sizes under contents/, and MATE puts them in the name."""
    largest = {}
    for path in sorted(share.rglob("*.jpg"), key=lambda path: (path.stat().st_size, path.name)):
        theme, in_theme, _ = path.as_posix().partition("/contents/")
        largest[theme if in_theme else re.split("_3840|_5640", path.stem)[0]] = path
    return list(largest.values())


def descriptors(photograph: Path) -> np.ndarray | None:
    import cv2

    grey = cv2.imread(str(photograph), cv2.IMREAD_GRAYSCALE)
    shrink = min(1, LONGEST_SIDE / max(grey.shape))
    grey = cv2.resize(grey, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
    return cv2.SIFT_create(nfeatures=40_000, contrastThreshold=0.01).detectAndCompute(grey, None)[1]


def sift() -> Split:
    """SIFT descriptors of Debian's wallpapers: about 603,000 x 128. Every tenth photograph gives queries only."""
    with unpacked(*PHOTOGRAPH_PACKAGES) as share:
        photographs = [found for found in map(descriptors, largest_renditions(share)) if found is not None]
    _, queries = held_out(np.vstack(photographs[::10]))
    del photographs[::10]
    base, _ = held_out(np.vstack(photographs))
    return base[:1_000_000], queries


def wordnet() -> dict[str, str]:
    """The definitions of Princeton's WordNet in alphabetical order, each with the first word that it defines."""
    with unpacked("wordnet-base") as share:
        files = [share / f"wordnet/data.{part}" for part in ("noun", "verb", "adj", "adv")]
        lines = [line for file in files for line in file.read_text().splitlines() if "| " in line]
    words = {}
    for line in lines:
        fields, gloss = line.split("| ")[:2]
        # The fifth field is the word. An adjective may end in a mark of its position, such as "(p)".
        words[gloss.partition(";")[0].strip()] = fields.split()[4].partition("(")[0].replace("_", " ")
    return dict(sorted(words.items()))


def tokenised_definitions() -> list[list[int]]:
    """101,000 of WordNet's definitions, those with equally many tokens side by side."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(max_length=LONGEST_TEXT)
    chosen = shuffled(np.array(list(wordnet()), object))[: 100_000 + QUERIES]
    sentences = [encoding.ids for encoding in tokenizer.encode_batch(list(chosen))]
    lengths = list(dict.fromkeys(map(len, sentences)))
    return sorted(sentences, key=lambda sentence: lengths.index(len(sentence)))


def embedded(sentences: list[list[int]]) -> np.ndarray:
    """Unit-length means of the token vectors. A batch holds one length, so there is no padding to mask."""
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession

    model, means = InferenceSession(hf_hub_download(MINILM, "onnx/model.onnx")), []
    for _, group in itertools.groupby(sentences, len):
        tokens = np.array(list(group))
        for batch in np.split(tokens, range(128, len(tokens), 128)):
            inputs = {"input_ids": batch, "attention_mask": np.ones_like(batch), "token_type_ids": 0 * batch}
            means.extend(model.run(None, inputs)[0].mean(axis=1))
    return np.array(means) / np.linalg.norm(means, axis=1, keepdims=True)


def minilm() -> Split:
    """Sentence embeddings of WordNet's definitions, by sentence-transformers' all-MiniLM-L6-v2: 100,000 x 384."""
    return held_out(embedded(tokenised_definitions()))


def encoded(model_name: str, texts: list[str]) -> np.ndarray:
    """Unit-length means of the token vectors, in the order of the texts. bfloat16 is used where it is faster."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(model_name), AutoModel.from_pretrained(model_name)
    tokens = tokenizer(texts, truncation=True, max_length=LONGEST_TEXT).input_ids
    has_bfloat16 = "_bf16" in Path("/proc/cpuinfo").read_text()
    means = {}
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, has_bfloat16):
        by_length = sorted(range(len(texts)), key=lambda place: len(tokens[place]))
        for _, group in itertools.groupby(by_length, lambda place: len(tokens[place])):
            while batch := list(itertools.islice(group, 64)):
                states = model(input_ids=torch.tensor([tokens[place] for place in batch])).last_hidden_state
                means.update(zip(batch, torch.nn.functional.normalize(states.float().mean(1)).numpy(), strict=True))
    return np.array([means[place] for place in range(len(texts))])


def retrieval(model_name: str, rows: int, passage: str = "{}", question: str = "{}") -> Split:
    """The rows are definitions, and the queries ask for the words of the first thousand, each put into its template."""
    entries = np.random.default_rng(1).permutation(np.array(list(wordnet().items()), object))[:rows]
    passages = [passage.format(definition) for definition in entries[:, 0]]
    questions = [question.format(word) for word in entries[:QUERIES, 1]]
    base, queries = np.split(encoded(model_name, passages + questions), [len(passages)])
    return base, queries


def mpnet() -> Split:
    """Definitions searched by word, through sentence-transformers' all-mpnet-base-v2: 50,000 x 768."""
    return retrieval(MPNET, 50_000)


def e5() -> Split:
    """Definitions searched by question, through e5-small-v2, whose vectors all point nearly one way: 100,000 x 384."""
    return retrieval(E5, 100_000, "passage: {}", "query: what is {}?")


def gauss() -> Split:
    """Independent normal values, where pruning has the least to find: 200,000 x 128."""
    return held_out(np.random.default_rng(0).standard_normal((200_000 + QUERIES, 128)))


RECIPES = {recipe.__name__: recipe for recipe in (gauss, fashion, sift, minilm, mpnet, e5)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="a set that is already there is kept")
    parser.add_argument("--only", nargs="+", choices=RECIPES, default=list(RECIPES))
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.only:
        path = arguments.folder / f"{name}.npz"
        if not path.exists():
            base, queries = RECIPES[name]()
            # Renamed once whole, so that an interrupted run leaves no cut file to be kept by the next.
            with path.with_suffix(".part").open("wb") as file:
                np.savez(file, base=base, queries=queries)
            path.with_suffix(".part").rename(path)
            print(f"{path}: {len(base):,} rows of {base.shape[1]} columns", flush=True)


if __name__ == "__main__":
    main()
