"""LaGa's objects: each Gaussian learns an affinity feature, and HDBSCAN groups the masks by their prototypes."""

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from sklearn.cluster import HDBSCAN
from torch import Tensor
from torch.nn import functional

from perceptual_laga import compute
from perceptual_laga.language.evidence import Evidence, KeyPhoto
from perceptual_laga.language.tally import Group
from perceptual_laga.progress import Progress

_WIDTHS = (16, 24, 32)
"""The whole level sees the first 16 dimensions, and each finer level 8 more."""
_EPSILONS = (0.3, 0.2, 0.1)
_EPOCHS, _CELLS, _RATE = 25, 4096, 0.1


def _unit_blocks(features: Float[Tensor, "n 32"]) -> Float[Tensor, "n 32"]:
    return torch.cat([functional.normalize(block) for block in features.tensor_split(_WIDTHS[:-1], dim=1)], dim=1)


def _at_level(features: Float[Tensor, "n 32"], level: int) -> Float[Tensor, "n width"]:
    return functional.normalize(features[:, : _WIDTHS[level]])


def affinity_loss(rendered: Float[Tensor, "cells width"], inside: Bool[Tensor, "masks cells"]) -> Float[Tensor, ""]:
    """sum_M sum_p (1 - 2 M(p)) max(<prototype_M, F(p)>, 0), with each mask's positives and negatives balanced."""
    positive = inside.float()
    similarity = (functional.normalize(positive @ rendered) @ rendered.T).clamp_min(0)
    hard_negative = (1 - positive) * similarity.detach().square()
    balanced = functional.normalize(hard_negative, p=1, eps=1) - functional.normalize(positive, p=1)
    return (balanced * similarity).sum()


def _descend(features: Tensor, photo: KeyPhoto, generator: torch.Generator) -> None:
    """Leaves the gradient of one photo's loss, on a sample of its cells that favours small masks."""
    inside, device = photo.masks.inside.flatten(1), features.device
    chance = (1 / inside.sum(dim=1).clamp_min(1)) @ inside.float() + 1 / inside.shape[1]
    cells = chance.multinomial(_CELLS, generator=generator)
    blend = photo.blend[cells.numpy()]
    rows, columns = (torch.from_numpy(x).long().to(device) for x in np.unique(blend.indices, return_inverse=True))
    starts, weights = torch.from_numpy(blend.indptr[:-1]).long().to(device), torch.from_numpy(blend.data).to(device)
    used = features.detach()[rows].requires_grad_()
    rendered = functional.embedding_bag(columns, _unit_blocks(used), starts, mode="sum", per_sample_weights=weights)
    # A rendered feature is as long as its Gaussians' only if they all agree.
    loss = -len(inside) * 0.2 * rendered.norm(dim=1).mean()
    for level in range(len(_WIDTHS)):
        sampled = inside[photo.masks.levels == level][:, cells].to(device)
        loss = loss + affinity_loss(_at_level(rendered, level), sampled)
    gradient = torch.sparse_coo_tensor(
        rows[None], torch.autograd.grad(loss, used)[0], features.shape, is_coalesced=True, check_invariants=False
    )
    features.grad = gradient if device.type == "cpu" else gradient.to_dense()


@torch.enable_grad()
def learn_features(evidence: Evidence, device: torch.device, seed: int, progress: Progress) -> Float[Tensor, "n 32"]:
    generator = torch.Generator().manual_seed(seed)
    features = (0.3 + 0.3 * torch.randn(len(evidence.weight), _WIDTHS[-1], generator=generator)).to(device)
    optimizer = compute.adam([features.requires_grad_()], _RATE, device)
    order = torch.cat([torch.randperm(len(evidence.photos), generator=generator) for _ in range(_EPOCHS)])
    for index in progress.track(order.tolist(), "Learning affinity"):
        _descend(features, evidence.photos[index], generator)
        optimizer.step()
    return _unit_blocks(features.detach()).cpu()


def _clusters(prototypes: Float[Tensor, "masks width"], epsilon: float, least: int) -> Int[np.ndarray, "masks"]:
    """-1 for a mask in no cluster."""
    if len(prototypes) <= least:
        return np.full(len(prototypes), -1)
    # cluster_selection_epsilon fails with NumPy 2.4, so the clusters that a cut at epsilon joins are joined here.
    model = HDBSCAN(least, copy=True).fit(prototypes.numpy())
    labels, cut = model.labels_, model.dbscan_clustering(epsilon, least)
    for joined in np.unique(cut[cut >= 0]):
        if len(met := np.unique(labels[(cut == joined) & (labels >= 0)])) > 1:
            labels[np.isin(labels, met) | (cut == joined)] = met[0]
    return labels


def cluster(evidence: Evidence, features: Float[Tensor, "n 32"]) -> list[Group]:
    """At each level, a Gaussian goes to the cluster whose mean prototype t_i is most like its feature."""
    prototypes = torch.from_numpy(evidence.votes @ features.numpy())
    levels = torch.cat([photo.masks.levels for photo in evidence.photos]).numpy()
    seen, groups = np.flatnonzero(evidence.weight), []
    # The paper's five masks a cluster are out of hundreds of photos.
    least = min(5, max(2, len(evidence.photos) // 5))
    for level, epsilon in enumerate(_EPSILONS):
        masks = np.flatnonzero(levels == level)
        labels = _clusters(_at_level(prototypes[masks], level), epsilon, least)
        if not (members := [masks[labels == label] for label in np.unique(labels[labels >= 0])]):
            continue
        classifiers = torch.stack([_at_level(prototypes[own], level).mean(dim=0) for own in members])
        chunks = _at_level(features[seen], level).split(2**16)
        owners = torch.cat([(chunk @ classifiers.T).argmax(dim=1) for chunk in chunks]).numpy()
        groups += [Group(seen[owners == label], own) for label, own in enumerate(members)]
    return [group for group in groups if len(group.gaussians)]
