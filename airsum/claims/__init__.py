"""Check each of the method's claims by measurement, and say pass or fail."""

from airsum.claims.claim import Claim, Reproduction
from airsum.claims.run import reproduce

__all__ = ["Claim", "Reproduction", "reproduce"]
