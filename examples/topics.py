"""Topics of eight words each, from a sparse matrix of the docstrings in Python's own library."""

import ast
import sysconfig
from pathlib import Path

from sklearn.feature_extraction.text import TfidfVectorizer

import dask_spca as spca


def docstrings(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield ast.get_docstring(node) or ""


modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
documents = sorted({text for file in modules for text in docstrings(file) if len(text) > 100})

# On raw counts, a few long documents would supply most of each component's variance.
vectorizer = TfidfVectorizer(
    sublinear_tf=True, stop_words="english", min_df=3, token_pattern=r"\b[a-z]{3,}\b"
)
matrix = vectorizer.fit_transform(documents)

result = spca.fit(
    matrix,
    n_components=6,
    n_nonzero=8,
    nonnegative=True,
    feature_names=vectorizer.get_feature_names_out(),
)
print("{:,} documents, {:,} words".format(*matrix.shape))
for number, words in spca.top_features(result).groupby("component")["feature"]:
    print(f"{number}: {' '.join(words)}")
