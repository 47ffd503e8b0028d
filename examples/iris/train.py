"""Train a random forest that tells three species of iris apart, and save it as ONNX.

    python examples/iris/train.py iris.onnx

The data is Anderson's measurements, as published by Fisher (1936) and shipped with scikit-learn. A row is the
sepal's length and width, then the petal's, in centimetres.
"""

import sys
from pathlib import Path

import numpy as np
from skl2onnx import to_onnx
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split


def main(path: Path) -> None:
    iris = load_iris()
    rows, species = iris.data.astype(np.float32), iris.target_names[iris.target]
    train_rows, test_rows, train_species, test_species = train_test_split(rows, species, random_state=0)
    forest = RandomForestClassifier(n_estimators=50, random_state=0).fit(train_rows, train_species)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(to_onnx(forest, rows[:1]).SerializeToString())
    accuracy = forest.score(test_rows, test_species)
    print(f"Saved {path}: {accuracy:.0%} right on {len(test_rows)} held-out flowers")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "iris.onnx"))
