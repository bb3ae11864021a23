"""A few descriptors for each object, so that what shows from one side only is not averaged away."""

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.cluster.vq import kmeans, vq
from sklearn.metrics import silhouette_score
from torch import Tensor
from torch.nn import functional

from perceptual_laga import ranks
from perceptual_laga.language.field import Descriptors, Sightings
from perceptual_laga.progress import Progress

_STRUCTURE_ABOVE = 0.1
"""A silhouette is undefined for one cluster. It counts as this much, so that K = 1 wins where views agree."""


def k_means(embeddings: Float[Tensor, "n dim"], k: int, seed: int) -> Int[Tensor, "n"]:
    """Labels from 0 up, none of them unused."""
    points = embeddings.numpy()
    labels = vq(points, kmeans(points, min(k, len(points)), iter=4, rng=seed)[0])[0]
    return torch.from_numpy(np.unique(labels, return_inverse=True)[1])


def adaptive_k_means(embeddings: Float[Tensor, "n dim"], most: int, seed: int) -> Int[Tensor, "n"]:
    """The labels of the K, up to `most`, with the best silhouette."""
    best, best_score = torch.zeros(len(embeddings), dtype=torch.long), _STRUCTURE_ABOVE
    for k in range(2, min(most, len(embeddings) - 1) + 1):
        labels = k_means(embeddings, k, seed)
        if labels.max() > 0 and (score := silhouette_score(embeddings.numpy(), labels.numpy())) > best_score:
            best, best_score = labels, score
    return best


def descriptor_weights(centroids: Float[Tensor, "k dim"], embeddings: Float[Tensor, "n dim"]) -> Float[Tensor, "k"]:
    """d . mean / |mean|: a centroid's agreement with the object (a cosine) times its compactness (its length)."""
    return centroids @ functional.normalize(embeddings.mean(dim=0), dim=0)


def describe(sightings: Sightings, most: int, seed: int, progress: Progress) -> Descriptors:
    def cluster(owner: int) -> tuple[Tensor, Tensor, Tensor]:
        embeddings = sightings.embeddings[sightings.owners == owner]
        labels = adaptive_k_means(embeddings, most, seed % 2**32)
        centroids = torch.stack([embeddings[labels == label].mean(dim=0) for label in labels.unique()])
        return labels, centroids, descriptor_weights(centroids, embeddings)

    objects = sightings.owners.unique().tolist()
    owners: list[int] = []
    of_sighting, vectors, weights = torch.empty_like(sightings.owners), [sightings.embeddings[:0]], [torch.empty(0)]
    clustered = ranks.share_out(cluster, objects, progress, "Describing objects")
    for owner, (labels, centroids, own_weights) in zip(objects, clustered, strict=True):
        of_sighting[sightings.owners == owner] = labels + len(owners)
        owners += [owner] * len(centroids)
        vectors.append(centroids)
        weights.append(own_weights)
    return Descriptors(torch.tensor(owners, dtype=torch.long), torch.cat(vectors), torch.cat(weights), of_sighting)
