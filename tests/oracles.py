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
                    seen.setdefault(site, set()).add(letter)
            yield row[0], {site: letters.pop() for site, letters in seen.items() if len(letters) == 1}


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
