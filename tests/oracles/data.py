"""Seeded columns, by role."""

import numpy as np
from scipy.special import expit, softmax

random = np.random.default_rng(2027)
ROWS = 240

_y = random.normal(5, 3, (ROWS, 3))
_p = _y + random.normal(0.3, 1, (ROWS, 3))
VALUES = {"y_true": _y[:, 0].copy(), "y_pred": _p[:, 0].copy()}
OUTPUTS = {"y_true": _y, "y_pred": _p}
COLUMN = {"values": VALUES["y_true"]}

_positive = random.integers(0, 2, ROWS)
_logit = (random.normal(0, 1.5, ROWS) + 2 * _positive - 1).round(1)
BINARY = {"y_true": _positive, "y_pred": (_logit > 0).astype(int)}
SCORES = {"y_true": _positive, "y_score": expit(_logit)}
LOGITS = {"y_true": _positive, "y_logit": _logit}
TWO_COLUMNS = {"y_true": _positive, "y_score": np.stack([expit(-_logit), expit(_logit)], axis=1)}

_class = random.integers(0, 4, ROWS)
_logits = random.normal(0, 1, (ROWS, 4)) + 1.5 * np.eye(4)[_class]
CLASSES = {"y_true": 3 * _class - 2, "y_pred": 3 * _logits.argmax(axis=1) - 2}
CLASS_SCORES = {"y_true": _class, "y_score": softmax(_logits, axis=1)}
CLASS_LOGITS = {"y_true": _class, "y_logit": _logits}

_names = np.array(["pear", "fig", "Äpfel", "kiwi"])
TEXT = {"y_true": _names[_class], "y_pred": _names[_logits.argmax(axis=1)]}
CLUSTERS = {"y_true": _names[_class], "y_pred": (_class + random.integers(0, 3, ROWS)) * 10**12}

_tags = (random.random((ROWS, 5)) < 0.4).astype(int)
_tag_logits = (random.normal(0, 1.5, _tags.shape) + 2 * _tags - 1).round(1)
TAGS = {"y_true": _tags, "y_pred": (_tag_logits > 0).astype(int)}
TAG_SCORES = {"y_true": _tags, "y_score": expit(_tag_logits)}
TAG_LOGITS = {"y_true": _tags, "y_logit": _tag_logits}
QUERIES = {"y_true": _tags * (1 + np.arange(_tags.size).reshape(-1, 5) % 3), "y_score": _tag_logits}

POSITIVE = {role: np.exp(column / 4) for role, column in VALUES.items()}
COUNTS = {"y_true": np.floor(POSITIVE["y_true"] / 2), "y_pred": POSITIVE["y_pred"] / 2}
GRADES = {"y_true": _class, "y_pred": _logits.argmax(axis=1)}
