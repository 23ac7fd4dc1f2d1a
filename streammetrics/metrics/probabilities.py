"""How good predicted probabilities are."""

from streammetrics.core.metric import Metric
from streammetrics.statistics.base import Statistic
from streammetrics.statistics.losses import CrossEntropy
from streammetrics.statistics.sums import Sums

__all__ = ["LogLoss"]


class LogLoss(Metric):
    """Mean, or with `normalize=False` the sum, of minus the log probability of the true class.

    Probabilities are clipped at float64's epsilon. Logits are never clipped.

    >>> round(LogLoss().update([0, 1], [0.5, 0.5]).compute(), 6)
    0.693147
    """

    normalize: bool = True
    higher_is_better = False

    def statistics(self) -> tuple[Statistic, ...]:
        return (CrossEntropy(),)

    def formula(self, losses: Sums) -> float:
        return float((losses.mean if self.normalize else losses.total)[0])
