"""Slow twins of the fast paths, written from the definitions. They share no code with the product."""

from collections import Counter

import numpy as np


def epiread_fragments(rows):
    """(contig, {site: 'C' or 'T'}) for each merged epiread row that lists its sites."""
    for row in rows:
        if row[6] != ".":
            seen = {}
            for site, letter in zip(map(int, str(row[6]).split(",")), row[7].upper(), strict=True):
                if letter in "CT":
                    seen.setdefault(site, letter)
            yield row[0], seen


def clipped(fragments, regions):
    """What the store should hold: {(region's start, sites, pattern): count}."""
    by_contig, found = {}, Counter()
    for contig, start, end in {(row[0], int(row[1]), int(row[2])) for row in regions}:
        by_contig.setdefault(contig, []).append((start, end))
    for contig, calls in fragments:
        low, high = min(calls, default=0), max(calls, default=0)
        for start, end in by_contig.get(contig, ()):
            if start <= high and low < end and (sites := tuple(sorted(s for s in calls if start <= s < end))):
                found[start, sites, "".join(calls[site] for site in sites)] += 1
    return found


def independent_likelihoods(fragments, rates):
    """L[c, t] for fragments given as {CpG's row in rates: 'C' or 'T'}."""
    return np.array(
        [
            np.prod([rates[m] if call == "C" else 1 - rates[m] for m, call in calls.items()], axis=0)
            for calls in fragments
        ]
    )


def state_chances(pattern):
    """The chance of a pattern of C and T in each fragment state."""
    rates = np.array([0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98])
    return rates ** pattern.count(b"T") * (1 - rates) ** pattern.count(b"C")


def posteriors(likelihoods, proportions):
    joint = likelihoods * proportions
    return joint / joint.sum(axis=1, keepdims=True)


def em(likelihoods, updates):
    proportions = np.full(likelihoods.shape[1], 1 / likelihoods.shape[1])
    for _ in range(updates):
        proportions = posteriors(likelihoods, proportions).mean(axis=0)
    return proportions


def log_likelihood(likelihoods, proportions):
    return np.log(likelihoods @ proportions).sum()


def left_to_gain(likelihoods, proportions):
    return len(likelihoods) * np.log((likelihoods / (likelihoods @ proportions)[:, None]).mean(axis=0).max())


def rates(methylated, depth):
    pooled = methylated.sum(axis=1, keepdims=True) / depth.sum(axis=1, keepdims=True)
    return np.clip(np.where(depth > 0, methylated / np.maximum(depth, 1e-99), pooled), 1e-10, 1 - 1e-10)


def learning_em(cohort, methylated, depth, updates):
    """Proportions and rates, updated together from one E-step."""
    beta, alpha = rates(methylated, depth), np.full((len(cohort), depth.shape[1]), 1 / depth.shape[1])
    for _ in range(updates):
        above, below = methylated.copy(), depth.copy()
        for sample, fragments in enumerate(cohort):
            split = posteriors(independent_likelihoods(fragments, beta), alpha[sample])
            alpha[sample] = split.mean(axis=0)
            for calls, posterior in zip(fragments, split, strict=True):
                for cpg, call in calls.items():
                    above[cpg] += posterior * (call == "C")
                    below[cpg] += posterior
        beta = np.clip(np.where(below > 0, above / np.maximum(below, 1e-300), beta), 1e-10, 1 - 1e-10)
    return alpha, beta
