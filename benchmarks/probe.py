"""Our linear probe against scikit-learn's logistic regression, on one run's Fashion-MNIST features.

python benchmarks/probe.py RUN

Both choose the penalty on the same validation images, and then fit all the training images.
"""

import sys

from measuring import DEVICE, now, print_table
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from contrastive import load_encoder
from contrastive.data import Torchvision, load_data
from contrastive.evaluation.features import encode
from contrastive.evaluation.linear import Labelled, tuned_probe

STRENGTHS = (0.001, 0.01, 0.1, 1.0)


def scikit_learn(fit: Labelled, validation: Labelled, train: Labelled, test: Labelled) -> float:
    scale = StandardScaler().fit(fit.x.numpy()).transform
    x, model, scores = scale(fit.x.numpy()), LogisticRegression(max_iter=1000, warm_start=True), {}
    for strength in STRENGTHS:
        model.set_params(C=strength).fit(x, fit.y)
        scores[strength] = model.score(scale(validation.x.numpy()), validation.y)
        if scores[strength] < max(scores.values()):
            break
    model.set_params(C=max(scores, key=scores.__getitem__)).fit(scale(train.x.numpy()), train.y)
    return model.score(scale(test.x.numpy()), test.y)


def ours(fit: Labelled, validation: Labelled, train: Labelled, test: Labelled) -> float:
    return tuned_probe(fit, validation, train, 10, DEVICE)[0].accuracy(test)


def main(run: str) -> None:
    encoder = load_encoder(run).to(DEVICE)
    data = load_data(Torchvision("fashion_mnist", "datasets"), image_size=encoder.image_size)
    x = encode(encoder, [data.train, data.test])
    train = Labelled(x[: len(data.train)], data.train.labels)
    test = Labelled(x[len(data.train) :], data.test.labels)
    held_out = train.y.new_zeros(len(train.y), dtype=bool).index_fill(0, data.validation_ids, True)
    fit, validation = (Labelled(train.x[rows], train.y[rows]) for rows in (~held_out, held_out))
    rows = []
    for name, probe in (("Ours", ours), ("scikit-learn's logistic regression", scikit_learn)):
        start, accuracy = now(), probe(fit, validation, train, test)
        rows.append([name, f"{accuracy:.2%}", f"{now() - start:.0f} s"])
    print_table([f"{x.shape[1]:,} features", "Test accuracy", "Time"], rows)


if __name__ == "__main__":
    main(sys.argv[1])
