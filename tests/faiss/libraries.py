"""Ordinary uses of six libraries that are built on faiss, with no word of adaptive-index.

Each function takes a folder, and yields the name and the answers of each step. The vectors are generated, so nothing
is downloaded.
"""

import numpy as np

D, K = 16, 5
RNG = np.random.default_rng(0)
VECTORS, QUERIES = (RNG.normal(size=(count, D)).astype(np.float32) for count in (300, 4))
TEXTS = [str(number) for number in range(len(VECTORS))]


def langchain_community(folder):
    from langchain_community.vectorstores import FAISS
    from langchain_core.embeddings import Embeddings

    class Lookup(Embeddings):
        def embed_documents(self, texts):
            return [VECTORS[int(text)].tolist() for text in texts]

        def embed_query(self, text):
            return QUERIES[int(text)].tolist()

    def ask(store):
        return [found.id for found in store.similarity_search("0", K) + store.max_marginal_relevance_search("1", K)]

    store = FAISS.from_texts(TEXTS[:200], Lookup(), ids=TEXTS[:200])
    store.merge_from(FAISS.from_texts(TEXTS[200:], Lookup(), ids=TEXTS[200:]))
    yield "build", (found := ask(store))
    store.delete(found[:2])
    yield "delete", ask(store)
    store.save_local(folder)
    yield "load", ask(FAISS.load_local(folder, Lookup(), allow_dangerous_deserialization=True))


def datasets(folder):
    from datasets import Dataset

    data = Dataset.from_dict({"vector": VECTORS})
    data.add_faiss_index("vector")
    yield "build", data.search_batch("vector", QUERIES, K).total_indices.tolist()
    data.save_faiss_index("vector", f"{folder}/index")
    data.drop_index("vector")
    data.load_faiss_index("vector", f"{folder}/index")
    yield "load", data.search_batch("vector", QUERIES, K).total_indices.tolist()
    data.add_faiss_index("vector", "cosine", string_factory="L2norm,Flat", metric_type=0, faiss_verbose=False)
    yield "cosine", data.search_batch("cosine", QUERIES, K).total_indices.tolist()


def sentence_transformers(folder):
    import faiss
    from sentence_transformers.util.quantization import semantic_search_faiss

    def ask(**corpus):
        found, _, index = semantic_search_faiss(QUERIES, top_k=K, rescore=False, output_index=True, **corpus)
        return [[hit["corpus_id"] for hit in hits] for hits in found], index

    # The library hands its index to the caller, who deletes, saves and loads with faiss.
    found, index = ask(corpus_embeddings=VECTORS)
    yield "build", found
    index.remove_ids(np.array(found[0][:2]))
    yield "delete", ask(corpus_index=index)[0]
    faiss.write_index(index, f"{folder}/index")
    yield "load", ask(corpus_index=faiss.read_index(f"{folder}/index"))[0]


def txtai(folder):
    from txtai import Embeddings

    def ask(embeddings):
        return [[uid for uid, _ in hits] for hits in embeddings.batchsearch(list(QUERIES.copy()), K)]

    embeddings = Embeddings(method="external", backend="faiss", faiss={"mmap": True})
    embeddings.index((uid, vector, None) for uid, vector in enumerate(VECTORS.copy()))
    yield "build", (found := ask(embeddings))
    embeddings.delete(found[0][:2])
    yield "delete", ask(embeddings)
    embeddings.save(folder)
    yield "load", ask(Embeddings().load(folder))


def pytorch_metric_learning(folder):
    import torch
    from pytorch_metric_learning.utils.inference import FaissKNN

    knn, queries = FaissKNN(reset_before=False, reset_after=False), torch.from_numpy(QUERIES)
    knn.train(torch.from_numpy(VECTORS))
    yield "build", (found := knn(queries, K)[1].tolist())
    knn.index.remove_ids(np.array(found[0][:2]))
    yield "delete", knn(queries, K)[1].tolist()
    knn.save(f"{folder}/index")
    knn.load(f"{folder}/index")
    yield "load", knn(queries, K)[1].tolist()


def faiss(folder):
    import faiss
    from faiss.contrib import exhaustive_search, factory_tools, inspect_tools

    blocks = np.split(VECTORS, 3)
    yield "blocks", exhaustive_search.knn_ground_truth(QUERIES, iter(blocks), K)[1].tolist()
    yield "range", exhaustive_search.range_ground_truth(QUERIES, iter(blocks), 15.0, ngpu=0)[2].tolist()
    index = faiss.IndexFlatL2(D)
    index.add(VECTORS)
    index.remove_ids(np.arange(9))
    faiss.write_index(index, f"{folder}/index")
    index = faiss.read_index(f"{folder}/index")
    found = exhaustive_search.range_search_max_results(index, iter([QUERIES]), 15.0, max_results=10**6)[3]
    described = factory_tools.reverse_index_factory(index), inspect_tools.get_flat_data(index)[0].tolist()
    yield "load", [found.tolist(), *described]


# pytorch-metric-learning comes last, because it imports torch_utils, which changes faiss for the whole process.
SESSIONS = [faiss, langchain_community, datasets, sentence_transformers, txtai, pytorch_metric_learning]
