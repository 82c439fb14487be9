"""SVM solvers, and the hard-negative mining loop of all three sliding-window detectors."""

from collections.abc import Callable, Iterator

import numpy as np
from sklearn.svm import SVC, LinearSVC

from dffdm._detection.sliding_window.svm import LinearSvm, RbfSvm
from dffdm._utils.arrays import Array, FloatArray

MAX_PRIMAL_FEATURES = 512  # longer samples are solved in the dual, on their Gram matrix
MAX_WORKING_SET_SIZE, MAX_WORKING_SET_UPDATES = 9000, 8
MARGIN_TOLERANCE = 0.1
SUPPORT_VECTOR_COUNT, MAX_ADAM_STEPS, ADAM_BATCH_SIZE = 512, 4000, 512
LEARNING_RATES = 0.003, 0.05, 0.02  # of the support vectors, their coefficients and the bias


def fit_linear(samples: FloatArray, labels: Array, c: float, feature_scales: Array | float = 1) -> LinearSvm:
    """Fit to `samples / feature_scales`, and fold the scales into the weights."""
    mean = samples.mean(0)  # centering changes no score, and keeps float32 products precise
    standardized = samples - mean
    standardized /= feature_scales
    if samples.shape[1] <= MAX_PRIMAL_FEATURES:
        svc = LinearSVC(C=c, dual=False, intercept_scaling=10).fit(standardized, labels)
        weights = svc.coef_[0].astype(np.float32)
    else:
        svc = SVC(C=c, kernel="precomputed", tol=0.02).fit(standardized @ standardized.T, labels)
        weights = svc.dual_coef_[0].astype(np.float32) @ standardized[svc.support_]
    weights /= feature_scales
    return LinearSvm(weights, float(svc.intercept_[0] - weights @ mean))


def fit_rbf(samples: FloatArray, labels: Array, c: float, gamma: float) -> RbfSvm:
    """Minimize the squared hinge loss by Adam, over a reduced set of movable support vectors.

    The exact solution has thousands of them, and each costs time at every window.
    """
    rng = np.random.default_rng(0)
    vectors = samples[rng.permutation(len(samples))[:SUPPORT_VECTOR_COUNT]]
    coefficients, bias = np.zeros(len(vectors), np.float32), np.zeros(1, np.float32)
    states = [(value, np.zeros_like(value), np.zeros_like(value)) for value in (vectors, coefficients, bias)]
    step_count = min(MAX_ADAM_STEPS, 200 + len(samples) // 20)
    for step in range(1, step_count + 1):
        indices = rng.integers(len(samples), size=ADAM_BATCH_SIZE)
        batch, targets = samples[indices], labels[indices].astype(np.float32)
        kernel = np.exp(-gamma * ((batch**2).sum(1)[:, None] + (vectors**2).sum(1) - 2 * batch @ vectors.T))
        score_gradients = -targets * np.maximum(1 - targets * (kernel @ coefficients + bias), 0) / ADAM_BATCH_SIZE
        pair_gradients = kernel * score_gradients[:, None] * coefficients
        gradients = (
            pair_gradients.T @ batch - pair_gradients.sum(0)[:, None] * vectors,
            score_gradients @ kernel + coefficients / (c * len(samples)),
            score_gradients.sum(),
        )
        for (value, mean, square), gradient, rate in zip(states, gradients, LEARNING_RATES, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            value -= rate * (1 - step / step_count) * mean / (np.sqrt(square / (1 - 0.99**step)) + 1e-12)
    return RbfSvm(vectors, coefficients, gamma, bias.item())


def train_with_mining[S: (LinearSvm, RbfSvm)](
    positives: FloatArray,
    negatives: FloatArray,
    fit: Callable[[FloatArray, Array], S],
    mine: Callable[[S, int], FloatArray],
    round_count: int,
    batch_size: int = 0,
) -> Iterator[S]:
    """Yield an SVM, then a new one after each round adds the hard negatives of `mine(svm, round_index)`.

    With `batch_size`, `fit` sees only a working set: the samples near the margin, which that many of each group's
    worst violators join at a time.
    """
    rng = np.random.default_rng(0)
    groups, labels = [positives, negatives], [1, -1]
    masks = [rng.permutation(len(group)) < (batch_size or np.inf) for group in groups]

    def fit_working_set() -> S:
        samples = np.concatenate([group[mask] for group, mask in zip(groups, masks, strict=True)])
        return fit(samples, np.repeat(labels, [mask.sum() for mask in masks]))

    svm = fit_working_set()
    for round_index in range(round_count + 1):
        if round_index:
            groups.append(mine(svm, round_index - 1))
            labels.append(-1)
            masks.append(np.full(len(groups[-1]), not batch_size))
            svm = svm if batch_size else fit_working_set()
        for _ in range(MAX_WORKING_SET_UPDATES if batch_size else 0):
            margins = [label * svm(group) for group, label in zip(groups, labels, strict=True)]
            if not _update_working_set(masks, margins, batch_size):
                break
            svm = fit_working_set()
        yield svm


def _update_working_set(masks: list[Array], margins: list[FloatArray], batch_size: int) -> bool:
    """Update the working set in place. Return whether it gained enough violators to fit again."""
    for mask, margin in zip(masks, margins, strict=True):
        mask &= margin < 1 + MARGIN_TOLERANCE
    kept_count = sum(map(np.sum, masks))
    quota = np.clip((MAX_WORKING_SET_SIZE - kept_count) // len(masks), 0, batch_size)
    for mask, margin in zip(masks, margins, strict=True):
        violators = np.flatnonzero(~mask & (margin < 1 - MARGIN_TOLERANCE))
        mask[violators[margin[violators].argsort()[:quota]]] = True
    return sum(map(np.sum, masks)) > 1.02 * kept_count
