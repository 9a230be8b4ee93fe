"""Rank pages by their links, iterating until the ranks converge: `python pagerank.py IN... OUT`.

An input line is a link, `page TAB target`, or a page alone. Divide the ranks by their sum for PageRank's probabilities.
"""

from mapfold import Dataset, reducers

DAMPING = 0.85
TOLERANCE = 1e-3


def parse_link(link):
    page, target = link
    if "\t" in target or (not target and len(page.split()) > 1):
        raise ValueError("expected a page and one target, with a tab between them")
    if page.strip():
        yield page, target or None
    if target:
        yield target, None  # Create a node for `target` even if it has no outgoing links.


def distribute_rank(node):
    rank, _, targets = node
    return [(target, rank / len(targets)) for target in targets]


def update_rank(sides):
    (previous_rank, _, targets), incoming_rank = sides
    return 1 - DAMPING + DAMPING * (incoming_rank or 0.0), previous_rank, targets


def rank_pages(paths):
    links = Dataset.read(paths, "keyvalue", with_keys=True).flat_map(parse_link).group_by_key()
    nodes = links.map_values(lambda targets: (1.0, 0.0, sorted(set(targets) - {None}))).persist()
    while nodes.values().filter(lambda node: abs(node[0] - node[1]) > TOLERANCE * node[0]).take(1):
        incoming_ranks = nodes.values().flat_map(distribute_rank).aggregate_by_key(reducers.sum)
        nodes = nodes.join(incoming_ranks, "left").map_values(update_rank).persist()  # Sorted sides: no shuffle.
    return nodes.map_values(lambda node: node[0])


Dataset.main(rank_pages)
