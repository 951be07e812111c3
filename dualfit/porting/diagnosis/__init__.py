"""Finding out why a port predicts or trains differently: by running both, and by description."""

from dualfit.porting.diagnosis.examination import diagnose
from dualfit.porting.diagnosis.report import Diagnosis

__all__ = ["Diagnosis", "diagnose"]
