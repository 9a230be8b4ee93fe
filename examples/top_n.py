"""Find each forum's posts with the highest scores: `python top_n.py [--top N] IN... OUT`.

The input is JSON Lines, gzipped or not, with the fields `forum`, `score` and `title`.
"""

import heapq

from mapfold import Job, JsonLinesOutputFormat, argument_parser

parser = argument_parser(description=__doc__)
parser.add_argument("--top", type=int, default=10, metavar="N")
args = parser.parse_args()
top_count = args.top


def parse_post(offset, post):
    yield post["forum"], (post["score"], post["title"])


def select_top_posts(forum, posts):
    for post in heapq.nlargest(top_count, posts):
        yield forum, post


# The overall top posts are among each map task's top posts, so the reducer is also the combiner.
output_format = JsonLinesOutputFormat(["forum", "score", "title"])
Job(
    mapper=parse_post,
    combiner=select_top_posts,
    reducer=select_top_posts,
    input_format="jsonl",
    output_format=output_format,
).main(args)
