"""Write predictions.csv: a logistic regression's held-out predictions of malignant tumours.

The data is Breast Cancer Wisconsin (Diagnostic), by W. H. Wolberg, W. N. Street and
O. L. Mangasarian, as scikit-learn ships it.
"""

import csv
from pathlib import Path

from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

data = load_breast_cancer()
diagnosis = data.target_names[data.target]
model = make_pipeline(StandardScaler(), LogisticRegression())
malignant = cross_val_predict(model, data.data, diagnosis == "malignant", method="predict_proba")

with Path(__file__).with_name("predictions.csv").open("w", newline="") as file:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["case", "diagnosis", "p_malignant"])
    for case, (truth, p) in enumerate(zip(diagnosis, malignant[:, 1], strict=True), 1):
        writer.writerow([case, truth, f"{p:.6g}"])
