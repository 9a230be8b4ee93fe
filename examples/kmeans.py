"""Cluster points with k-means: `python kmeans.py [--clusters K] IN... OUT`.

An input line is a point, as numbers between spaces. An output line is a cluster's center, a tab, and its size.
"""

import math

from mapfold import Dataset, argument_parser, reducers

MAX_ROUND_COUNT = 50
TOLERANCE = 1e-6

parser = argument_parser(description=__doc__)
parser.add_argument("--clusters", type=int, default=8, help="the number of clusters")
args = parser.parse_args()


def assign_points(points, centers):
    """Return the pair (index of the nearest center, point) for each point. Each task gets a copy of `centers`."""
    return points.key_by(lambda point: min(range(len(centers)), key=lambda index: math.dist(point, centers[index])))


def find_clusters(paths):
    points = Dataset.read(paths).filter(str.strip).map(lambda line: tuple(map(float, line.split()))).persist()
    centers = points.distinct().shuffle(seed=0).take(args.clusters)
    for _ in range(MAX_ROUND_COUNT):
        means = dict(assign_points(points, centers).aggregate_by_key(reducers.mean).collect())
        previous_centers = centers
        centers = [means.get(index, center) for index, center in enumerate(centers)]
        if all(distance <= TOLERANCE for distance in map(math.dist, centers, previous_centers, strict=True)):
            break
    sizes = assign_points(points, centers).aggregate_by_key(reducers.count)
    return sizes.map(lambda pair: (centers[pair[0]], pair[1])).sort()


Dataset.main(find_clusters, args)
