"""The conformance kit: tests for a backend, derived from the operators' definitions.

`kernelbay check NAME` runs it from a shell, and the marker `kernelbay_backend` from pytest.
"""

from kernelbay.testing.conformance import Check, Failure, Report, checks, reproduce
from kernelbay.testing.listed import LARGEST
from kernelbay.testing.scenario import Scenario

__all__ = ["LARGEST", "Check", "Failure", "Report", "Scenario", "checks", "reproduce"]
