"""Made-up data, so that the examples download none. Each function gives the same every time."""

import numpy as np

Pair = tuple[np.ndarray, np.ndarray]

SHAPES = ("disc", "square", "diamond", "ring")
_PRAISE = ("superb", "moving", "witty", "gripping", "lovely")
_BLAME = ("dull", "clumsy", "tedious", "shallow", "dreadful")


def silhouettes(count: int, size: int) -> Pair:
    """Boolean pictures of one of SHAPES each, and its number."""
    random = np.random.default_rng(0)
    labels = random.integers(len(SHAPES), size=count)
    draws = random.uniform([0.35, 0.35, 0.18], [0.65, 0.65, 0.3], (count, 3)).astype("float32")
    top, left, radius = draws.T.reshape(3, count, 1, 1, 1)
    rows, columns = np.mgrid[:size, :size, :1].astype("float32")[:2] / size
    down, across = abs(rows - top) / radius, abs(columns - left) / radius
    distance = np.hypot(down, across)
    outlines = [distance, np.maximum(down, across), down + across, abs(distance - 0.8) * 5]
    return np.choose(labels.reshape(count, 1, 1, 1), outlines) < 1, labels


def photographed(masks: np.ndarray) -> np.ndarray:
    """Colours the silhouettes, and adds noise."""
    random = np.random.default_rng(1)
    colours = random.uniform(0.3, 0.6, (len(masks), 1, 1, 3)).astype("float32")
    return np.asarray(masks * colours + 0.4 * random.random((*masks.shape[:3], 3), "float32"))


def token_sequences(count: int, length: int, vocabulary: int) -> Pair:
    """Ids padded with 0, and a label: whether they hold more of the id 1 than of the id 2."""
    random = np.random.default_rng(0)
    tokens = random.integers(3, vocabulary, (count, length), "int32")
    is_marked = random.random((count, length)) < 0.1
    tokens[is_marked] = random.integers(1, 3, is_marked.sum())
    tokens[np.arange(length) >= random.integers(length // 2, length + 1, (count, 1))] = 0
    return tokens, ((tokens == 1).sum(1) > (tokens == 2).sum(1)).astype("int32")


def written_words(count: int, letters: int, alphabet: int) -> Pair:
    """Pictures, 16 pixels high, of rows of glyphs, and the glyphs' numbers from 1."""
    random = np.random.default_rng(0)
    glyphs = np.pad(random.random((alphabet, 8, 16)) < 0.4, [(0, 0), (4, 4), (0, 0)])
    words = random.integers(alphabet, size=(count, letters), dtype="int32")
    pictures = glyphs[words].reshape(count, -1, 16, 1)
    return pictures + 0.3 * random.random(pictures.shape, "float32"), words + 1


def ratings(count: int, users: int, films: int) -> Pair:
    """Pairs of a user and a film, and the rating, from 0 to 1."""
    random = np.random.default_rng(0)
    tastes, traits = random.normal(0.5, 1, (users, 4)), random.normal(0, 1, (films, 4))
    pairs = random.integers((users, films), size=(count, 2), dtype="int32")
    liking = (tastes[pairs[:, 0]] * traits[pairs[:, 1]]).sum(1, keepdims=True)
    return pairs, (1 / (1 + np.exp(-liking))).astype("float32")


def reviews(count: int) -> tuple[list[str], np.ndarray]:
    """Sentences about a film, and whether each praises it."""
    random = np.random.default_rng(0)
    labels = random.integers(2, size=count, dtype="int32")
    words = (random.choice(_PRAISE if label else _BLAME, 2) for label in labels)
    return [f"The plot is {first}, and the acting is {second}." for first, second in words], labels
