"""A two-dimensional map of features, by t-SNE (van der Maaten and Hinton, 2008)."""

import numpy as np

PERPLEXITY, STEPS = 30, 300
FEWEST_POINTS = 10


def tsne(features: np.ndarray) -> np.ndarray:
    """(N, D) features to (N, 2) places, by cosine distance. Collapsed features stay one point."""
    from sklearn.decomposition import PCA  # slow to import, and most commands draw no map
    from sklearn.manifold import TSNE

    x = np.nan_to_num(np.asarray(features, np.float64), posinf=0, neginf=0)
    x /= np.linalg.norm(x, axis=1, keepdims=True).clip(1e-12)
    if np.ptp(x, axis=0).max() < 1e-6:
        return np.zeros((len(x), 2))
    x = np.pad(x, ((0, 0), (0, 1)))  # PCA needs two columns
    if len(x) < FEWEST_POINTS:
        return PCA(2).fit_transform(x)
    perplexity = min(PERPLEXITY, len(x) / 4)
    return TSNE(perplexity=perplexity, max_iter=STEPS, angle=0.8, random_state=0).fit_transform(x)
