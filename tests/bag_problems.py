"""Generated bag problems of many kinds, on which `auto` was designed.

`PROBLEMS[name](rng)` returns the class proportions, the number of training bags and a bag sampler.
"""

import numpy as np

from milbench.bags import Bags


def _sample_direction(rng, n_features, length):
    vector = rng.normal(size=n_features)
    return length * vector / np.linalg.norm(vector)


def _create_witness_sampler(rng, n_features, size, n_witnesses, distance, witness_class=1):
    concept = _sample_direction(rng, n_features, distance)

    def sample_bag(label):
        instances = rng.normal(size=(rng.integers(size // 2 + 2, 3 * size // 2), n_features))
        if label == witness_class:
            instances[:n_witnesses] += concept
        return instances

    return sample_bag


def dense(rng):
    return [1, 1], 120, _create_witness_sampler(rng, 30, 10, 3, 2.2)


def rare_witnesses(rng):
    return [1, 1], 100, _create_witness_sampler(rng, 12, 50, 1, 4.5)


def witnesses_in_first_class(rng):
    return [1, 1], 100, _create_witness_sampler(rng, 12, 30, 1, 4.2, witness_class=0)


def imbalanced(rng):
    return [9, 1], 200, _create_witness_sampler(rng, 10, 12, 2, 3.0)


def noisy_features(rng):
    """Three of 150 features matter."""

    def sample_bag(label):
        instances = rng.normal(size=(rng.integers(4, 12), 150))
        instances[:2, :3] += 1.6 * label
        return instances

    return [1, 1], 140, sample_bag


def text(rng):
    """Short documents of unit length; a positive bag has one or two on the first of 20 topics."""
    topics = 0.5 * rng.dirichlet(np.full(150, 0.05), 20) + 0.5 * rng.dirichlet(np.full(150, 0.5))

    def sample_bag(label):
        components = rng.integers(1, 20, rng.integers(15, 40))
        components[: label * rng.integers(1, 3)] = 0
        counts = rng.multinomial(rng.integers(3, 12, len(components)), topics[components])
        return counts / np.linalg.norm(counts, axis=1, keepdims=True)

    return [1, 1], 90, sample_bag


def _create_mixture_sampler(rng, n_classes, n_features, size, contrast):
    centers = 1.2 * rng.normal(size=(16, n_features))
    proportions = np.exp(contrast * rng.normal(size=(n_classes, 16)))

    def sample_bag(label):
        bag_parameters = rng.dirichlet(30 * proportions[label] / proportions[label].sum())
        components = rng.choice(16, rng.integers(size // 2, 3 * size // 2), p=bag_parameters)
        return centers[components] + rng.normal(size=(len(components), n_features))

    return sample_bag


def proportions(rng):
    return [1, 1], 100, _create_mixture_sampler(rng, 2, 8, 30, 0.35)


def many_classes(rng):
    return [1] * 8, 96, _create_mixture_sampler(rng, 8, 12, 20, 0.9)


def correlation(rng):
    """The classes differ only in how their features vary together."""
    mixing = np.eye(8) + 0.11 * rng.normal(size=(2, 8, 8))
    mixing /= np.linalg.norm(mixing, axis=1, keepdims=True)
    return [1, 1], 100, lambda label: rng.normal(size=(rng.integers(10, 30), 8)) @ mixing[label]


def families(rng):
    """A bag's instances are alike, and near one of 20 families that have a label each."""
    centers = rng.normal(size=(2, 10, 8))
    projection = rng.normal(size=(8, 80))

    def sample_bag(label):
        bag_parameters = centers[label, rng.integers(10)] + 0.55 * rng.normal(size=8)
        latent = bag_parameters + 0.5 * rng.normal(size=(rng.integers(2, 12), 8))
        return np.tanh(latent @ projection / 3) + 0.3 * rng.normal(size=(len(latent), 80))

    return [1, 1], 90, sample_bag


def scenes(rng):
    """Skewed features of segments; an object, on backgrounds that hint at it."""
    prototypes = rng.normal(size=(24, 12))
    projection = rng.normal(size=(12, 70))
    proportions = np.exp(0.35 * rng.normal(size=(2, 21)))

    def sample_bag(label):
        components = 3 + rng.choice(
            21, rng.integers(3, 10), p=proportions[label] / proportions[label].sum()
        )
        if label:
            components[0] = rng.integers(3)
        latent = prototypes[components] + 0.8 * rng.normal(size=(len(components), 12))
        return np.exp(latent @ projection / 5 + 0.5 * rng.normal(size=(len(components), 70)))

    return [1, 1], 160, sample_bag


def two_concepts(rng):
    """A positive bag has both concepts, and a negative one has one of them twice."""
    concepts = np.array([_sample_direction(rng, 10, 4.0) for _ in range(2)])

    def sample_bag(label):
        instances = rng.normal(size=(rng.integers(6, 14), 10))
        instances[:2] += concepts if label else concepts[rng.integers(2)]
        return instances

    return [1, 1], 120, sample_bag


def few_bags(rng):
    return [2, 1], 36, _create_mixture_sampler(rng, 2, 6, 30, 0.55)


def rare_scenes(rng):
    return [12, 1], 260, _create_mixture_sampler(rng, 2, 8, 6, 1.1)


PROBLEMS = {
    problem.__name__: problem
    for problem in (
        *(dense, rare_witnesses, witnesses_in_first_class, imbalanced, noisy_features, text),
        *(proportions, many_classes, correlation, families, scenes, two_concepts, few_bags),
        rare_scenes,
    )
}


def generate_problem(name, seed, n_test=400):
    """Return training bags and labels, then class-balanced test bags and their labels."""
    proportions, n_training, sample_bag = PROBLEMS[name](np.random.default_rng(seed))
    classes = np.arange(len(proportions))
    y = np.repeat(classes, np.array(proportions) * n_training // sum(proportions))
    y_test = np.resize(classes, n_test)
    return (
        Bags.from_arrays(map(sample_bag, y)),
        y,
        Bags.from_arrays(map(sample_bag, y_test)),
        y_test,
    )
