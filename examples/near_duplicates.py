"""Keep the document with the lowest id of each cluster of near duplicates: `python near_duplicates.py IN... OUT`.

The input is JSON Lines, with the fields `id` and `text`. Two MinHash signatures agree at a fraction of positions that
estimates the Jaccard similarity of three-word shingles. Only those that agree in an entire band are compared.
"""

import zlib

import numpy as np

from mapfold import Dataset, reducers

BAND_COUNT = 16
MIN_SIMILARITY = 0.7
A, B = np.random.default_rng(0).integers(0, 2**64, (2, 4 * BAND_COUNT, 1), dtype=np.uint64)  # Hashes are a * x + b.


def compute_bands(document):
    words = document["text"].lower().split()
    shingles = (" ".join(words[index : index + 3]) for index in range(max(len(words) - 2, 1)))
    hashes = np.array([zlib.crc32(shingle.encode()) for shingle in shingles], np.uint64)
    signature = ((A * hashes + B) >> 32).min(axis=1).astype("<u4")
    member = document["id"], signature.tobytes()
    return [((index, band.tobytes()), member) for index, band in enumerate(signature.reshape(BAND_COUNT, -1)) if words]


def link_similar_documents(members):
    representatives = []  # Comparing only with these keeps a large bucket of similar documents linear.
    for document_id, signature_bytes in members if len(members) > 1 else ():
        signature = np.frombuffer(signature_bytes, "<u4")
        similar_ids = [other_id for other_id, other in representatives if np.mean(signature == other) >= MIN_SIMILARITY]
        yield from ((document_id, other_id) for other_id in similar_ids)
        if not similar_ids:
            representatives.append((document_id, signature))


def get_only_document(documents):
    if len(documents) > 1:
        raise ValueError(f"{len(documents)} documents have the id {documents[0]['id']!r}")
    return documents[0]


def drop_near_duplicates(paths):
    documents = Dataset.read(paths, "jsonl")
    links = documents.flat_map(compute_bands).group_by_key().values().flat_map(link_similar_documents)
    edges = links.flat_map(lambda link: [link, link[::-1]]).distinct().persist()
    labels = changes = edges.keys().distinct().key_by(lambda document_id: document_id)
    while changes.take(1):  # Connected components: each document takes the lowest label among itself and its neighbors.
        new_labels = edges.join(labels).values().union(labels).aggregate_by_key(reducers.min).persist()
        changes = new_labels.join(labels).filter(lambda pair: pair[1][0] != pair[1][1])
        labels = new_labels
    documents_by_id = documents.key_by(lambda document: document["id"]).group_by_key().map_values(get_only_document)
    return documents_by_id.join(labels.filter(lambda pair: pair[0] != pair[1]), "anti").values()


Dataset.main(drop_near_duplicates, format="jsonl")
