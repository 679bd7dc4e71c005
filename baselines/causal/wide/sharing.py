"""What one kind says of another: a hierarchical prior, by which kinds may share the form of their rules."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from baselines.causal.wide.search import Found

K = TypeVar("K")
FOLLOWING = (0.0, 0.95)
"""The chance that a kind follows the common form. Either is as likely, so kinds may turn out to share nothing."""


def share_forms(found: Mapping[K, Found]) -> dict[K, Found]:
    labels = [each.hypotheses.forms for each in found.values()]
    return _share(found, labels, [each.form_priors for each in found.values()], FOLLOWING)


def share_cases(found: Mapping[K, Found], priors: Sequence[float]) -> dict[K, Found]:
    labels = [each.hypotheses.cases for each in found.values()]
    return _share(found, labels, [dict(enumerate(priors))] * len(found), FOLLOWING[1:])


def _share(
    found: Mapping[K, Found], labels: list[np.ndarray], priors: list[dict[int, float]], following: Sequence[float]
) -> dict[K, Found]:
    """There is a common label F. With chance s, a kind that can have F does; otherwise it draws from its own prior.

    Against that prior alone, kind k's evidence is then 1 - s + s P(F | its trials) / P(F).
    """
    if len(found) < 2:
        return dict(found)
    every = np.array(sorted(set().union(*priors)))
    prior = np.array([[each.get(label, 0.0) for label in every.tolist()] for each in priors])  # [kind, label]
    places = [every.searchsorted(each) for each in labels]
    posterior = np.zeros(prior.shape)
    for k, each in enumerate(found.values()):
        weights = np.exp(each.hypotheses.log_joint - each.hypotheses.log_joint.max())
        posterior[k] = np.bincount(places[k], weights, len(every)) / weights.sum()
    s = np.array(following)[:, None]
    ratios = np.divide(posterior, prior, out=np.ones(prior.shape), where=prior > 0)
    log_evidence = np.log(1 - s + s * ratios[:, None])  # [kind, s, label]

    shared = {}
    for k, (kind, each) in enumerate(found.items()):
        by_the_others = np.log(prior.mean(axis=0)) + log_evidence.sum(axis=0) - log_evidence[k]
        weights = np.exp(by_the_others - by_the_others.max())
        follows = (weights * s).sum(axis=0) * (prior[k] > 0) / weights.sum()  # [label]
        factors = 1 - follows.sum() + follows[places[k]] / prior[k, places[k]]
        shared[kind] = each.with_log_joint(each.hypotheses.log_joint + np.log(factors))
    return shared
