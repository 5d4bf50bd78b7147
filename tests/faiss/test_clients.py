"""Real client packages do the same with our index as with faiss's, and leave it its fast path."""

import re
from pathlib import Path

import faiss as real
import numpy as np
import pytest

import adaptive_index as ai
from adaptive_index import faiss as swap
from tests import oracle
from tests.flat.support import QUERIES, ROWS, D, assert_same, is_pruned, run_python

pytestmark = pytest.mark.slow

# Whole numbers make faiss's float32 sums exact, so scores can be compared with ==.
VECTORS, QUESTIONS = (ROWS[:1200] * 100).round(), (QUERIES * 100).round()
MANUAL = Path(__file__).parents[2] / "docs" / "patching.md"


def prepared(index):
    if hasattr(index, "prepare"):
        index.prepare()
    return index


def with_langchain(module, folder):
    from langchain_community.docstore.in_memory import InMemoryDocstore
    from langchain_community.vectorstores import FAISS
    from langchain_core.embeddings import Embeddings

    class Lookup(Embeddings):
        def embed_documents(self, texts):
            return [VECTORS[int(text)].tolist() for text in texts]

        def embed_query(self, text):
            return QUESTIONS[int(text)].tolist()

    def fill(store, numbers):
        texts = [str(number) for number in numbers]
        store.add_texts(texts, [{"odd": number % 2} for number in numbers], ids=texts)
        return store

    def ask(store):
        found = store.similarity_search_with_score("0", k=5) + store.similarity_search_with_score(
            "1", filter={"odd": 1}
        )
        diverse = store.max_marginal_relevance_search("2", k=4)
        return [(document.id, float(score)) for document, score in found], [document.id for document in diverse]

    def adopt(store):
        store.index = prepared(ai.from_faiss(store.index)) if module is swap else store.index
        return store

    store = fill(FAISS(Lookup(), module.IndexFlatL2(D), InMemoryDocstore(), {}), range(1000))
    prepared(store.index)
    answers = [ask(store)]
    store.delete([name for name, _ in answers[0][0][:3]])
    answers.append(ask(store))
    store.merge_from(fill(FAISS(Lookup(), module.IndexFlatL2(D), InMemoryDocstore(), {}), range(1000, 1100)))
    texts = [str(number) for number in range(1100, 1200)]
    store.merge_from(FAISS.from_texts(texts, Lookup(), [{"odd": 0}] * 100, ids=texts))
    store.save_local(str(folder))
    loaded = adopt(FAISS.load_local(str(folder), Lookup(), allow_dangerous_deserialization=True))
    unpickled = FAISS.deserialize_from_bytes(store.serialize_to_bytes(), Lookup(), allow_dangerous_deserialization=True)
    answers += [ask(store), ask(loaded), ask(unpickled)]
    return answers, [store.index, loaded.index]


def llama_nodes():
    from llama_index.core.schema import TextNode

    return [TextNode(id_=f"node {i}", text="", embedding=vector.tolist()) for i, vector in enumerate(VECTORS)]


def ask_llama(store):
    from llama_index.core.vector_stores.types import VectorStoreQuery

    result = store.query(VectorStoreQuery(query_embedding=QUESTIONS[0].tolist(), similarity_top_k=5))
    return result.ids, [float(score) for score in result.similarities]


def with_llama_index(module, folder):
    from llama_index.vector_stores.faiss import FaissVectorStore

    store, path = FaissVectorStore(module.IndexFlatIP(D)), str(folder / "store.json")
    ids = store.add(llama_nodes())
    prepared(store.client)
    store.persist(path)
    stores = [store, FaissVectorStore(prepared(module.read_index(path))), FaissVectorStore.from_persist_path(path)]
    return [ids, *map(ask_llama, stores)], [each.client for each in stores[:2]]


def with_llama_index_map(module, folder):
    from llama_index.vector_stores.faiss import FaissMapVectorStore

    store, path = FaissMapVectorStore(module.IndexIDMap2(module.IndexFlatL2(D))), str(folder / "store.json")
    store.add(llama_nodes())
    prepared(store.client)
    before = ask_llama(store)
    store.delete_nodes(before[0][:2])
    store.persist(path)
    after = ask_llama(store)
    assert after[0][:3] == before[0][2:]
    return [before, after, ask_llama(FaissMapVectorStore.from_persist_path(path))], [store.client]


def with_datasets(module, folder):
    from datasets import Dataset

    def ask():
        one, batch = data.get_nearest_examples("vector", QUESTIONS[0], 5), data.search_batch("vector", QUESTIONS, 5)
        some = data.search("vector", QUESTIONS[1], 5, params=real.SearchParameters(sel=real.IDSelectorRange(0, 600)))
        return one.examples["number"], [np.asarray(part).tolist() for part in (one.scores, *batch, *some)]

    data, index = Dataset.from_dict({"number": range(len(VECTORS)), "vector": VECTORS}), module.IndexFlatL2(D)
    data.add_faiss_index("vector", custom_index=index, train_size=100, batch_size=500, faiss_verbose=False)
    prepared(index)
    before = ask()
    data.save_faiss_index("vector", folder / "index")
    data.drop_index("vector")
    data.load_faiss_index("vector", folder / "index")
    return [before, ask()], [index]


@pytest.mark.parametrize(
    ("package", "session"),
    [
        ("langchain_community", with_langchain),
        ("llama_index.vector_stores.faiss", with_llama_index),
        ("llama_index.vector_stores.faiss", with_llama_index_map),
        ("datasets", with_datasets),
    ],
)
def test_a_client_gives_what_it_gives_with_faiss(package, session, tmp_path_factory):
    pytest.importorskip(package)
    expected, _ = session(real, tmp_path_factory.mktemp("real"))
    answers, indexes = session(swap, tmp_path_factory.mktemp("swap"))
    assert answers == expected
    assert all(is_pruned(index) for index in indexes)


@pytest.mark.parametrize("package", ["langchain_community", "llama_index.vector_stores.faiss", "datasets"])
def test_the_manuals_example(package, tmp_path, monkeypatch):
    pytest.importorskip(package)
    blocks = re.findall(r"```py\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)
    (example,) = (block for block in blocks if f"from {package}" in block)
    monkeypatch.chdir(tmp_path)
    exec(example, {})


@pytest.mark.parametrize("name", ["float16", "bfloat16", "uint8", "int8"])
def test_narrow_tensors_are_stored_and_searched(name):
    torch = pytest.importorskip("torch")
    whole = np.random.default_rng(0).integers(0, 100, (50, 6))
    rows, expected = torch.tensor(whole).to(getattr(torch, name)), oracle.search(whole, whole[:3], 4)
    index = ai.AdaptiveFlatIndex(6, dtype=name)
    index.add(rows)
    assert_same(index.search(rows[:3], 4), expected)
    assert_same(swap.knn(rows[:3], rows, 4), expected)
    with pytest.raises(ai.InputError, match="booleans"):
        index.remove_ids(rows[:, 0] > 50)


def test_torch_tensors_are_answered_as_faiss_answers_them():
    pytest.importorskip("torch")
    # In a process of its own, since importing torch_utils changes faiss for good.
    code = """
        import faiss as real, numpy as np, torch
        from adaptive_index import faiss as swap

        def calls(module, x, form):
            index = module.index_factory(2, form)
            index.train(x)
            index.add_with_ids(x, torch.arange(3) + 5)
            found = [*index.search(x, 2), *index.search_and_reconstruct(x, 2), *index.range_search(x, 9)]
            found += [index.reconstruct(6), index.reconstruct_n(5, 2), index.reconstruct(7, torch.empty(2))]
            return [*found, index.assign(x, 2), *index.search(x, 1, D=torch.empty(3, 1)), *module.knn(x, x, 2)]

        x = torch.tensor([[0.0, 1], [2, 3], [7, 7]], requires_grad=True)
        assert isinstance(swap.knn(x, x, 1)[0], np.ndarray)
        import faiss.contrib.torch_utils
        for form in ("IDMap2,Flat", "IDMap2,Pad4,Flat"):
            for ours, theirs in zip(calls(swap, x, form), calls(real, x, form), strict=True):
                assert ours.dtype == theirs.dtype and torch.equal(ours, theirs)

        index = swap.IndexFlat(2, real.METRIC_Canberra)  # searched by faiss, whose methods now take no params
        index.add(x)
        assert index.search(x, 1)[1].tolist() == [[0], [1], [2]]

        for dtype in (torch.float16, torch.bfloat16):
            rounded, index = (x / 3).to(dtype), swap.IndexFlatL2(2)
            index.add(rounded)
            assert torch.equal(index.reconstruct_n(), rounded.float())
            for options in ({}, {"numeric_type": 1}):
                distances, ids = index.search(rounded, 1, **options)
                assert (distances.tolist(), ids.tolist()) == ([[0], [0], [0]], [[0], [1], [2]])
    """
    run_python(code)
